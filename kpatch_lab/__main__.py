from kpatch_lab.cli import main

main()
