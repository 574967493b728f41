from seqassets.cli import main

main()
