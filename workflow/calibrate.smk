"""The jobs of `shardwise calibrate`, which starts this file."""

from shardwise.workflow.drivers.calibration import Calibration

work = Calibration(workflow)


rule all:
    """Has no output and so always runs, which gives a finished calibration its verdict again."""
    localrule: True
    input:
        work.fits.wanted,
    shell:
        "true"


include: "rules/stages.smk"


onstart:
    work.started(workflow)
onsuccess:
    work.succeeded()
onerror:
    work.failed()
