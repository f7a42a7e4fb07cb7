from sparsenb.cli import main

raise SystemExit(main())
