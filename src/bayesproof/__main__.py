from bayesproof.cli import main

raise SystemExit(main())
