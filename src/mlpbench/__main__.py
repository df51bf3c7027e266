from mlpbench.cli import main

main()
