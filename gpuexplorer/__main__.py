from gpuexplorer.cli.app import main

main()
