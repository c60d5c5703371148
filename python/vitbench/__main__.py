from vitbench.cli.main import main

raise SystemExit(main())
