"""Cut a program that was traced on a whole table into tiles of independent groups.

An array's elements along one axis are *units*, such as rows or counties. A *space* is a set of
units, which many arrays share. An array of indices *links* each unit of one space to one of
another. The groups are whatever the links connect.
"""
