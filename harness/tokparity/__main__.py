from tokparity.cli import main

main()
