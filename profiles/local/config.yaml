# Every job on this machine.
cores: all
retries: 1
