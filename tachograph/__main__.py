from tachograph.cli import main

main()
