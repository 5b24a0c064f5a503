from echosift.cli import main

main()
