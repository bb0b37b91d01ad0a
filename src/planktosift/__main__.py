from planktosift.cli import main

main()
