from shearsim.cli import main

main()
