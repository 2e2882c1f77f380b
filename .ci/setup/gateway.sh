# The TypeScript example's packages. Those of checks/, the MCP client among them, are installed with chdb.
npm --prefix examples/typescript ci --ignore-scripts --no-audit --no-fund
npm --prefix examples/typescript run typecheck
