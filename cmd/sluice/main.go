// Command sluice is the command line of Sluice, and its all-in-one server.
package main

import (
	"os"

	"github.com/sluice/sluice/internal/cli"
)

func main() { os.Exit(cli.Main()) }
