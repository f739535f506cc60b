from gpuexplorer.engine.worker.main import main

main()
