from torchborg.cli import main

main()
