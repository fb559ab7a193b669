from flowpilot.cli import main

main()
