# A real dev server for the tests of background jobs.
npm --prefix testdata/vite install --no-package-lock --ignore-scripts --no-audit --no-fund
