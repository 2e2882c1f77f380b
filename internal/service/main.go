package service

import (
	"cmp"
	"flag"
	"fmt"
	"os"

	"github.com/sluice/sluice/internal/config"
)

// Main is the main function of a service. Flags override the environment, which overrides the file.
func Main(name string, run func(Env) error) {
	file := flag.String("config", "", "the YAML config `file` (default $SLUICE_CONFIG)")
	url := flag.String("nats", "", "the NATS server's `URL`")
	address := flag.String("http", "", "the `address` to serve HTTP on, or off (default: a free port on loopback)")
	flag.Parse()
	if flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "%s: unexpected argument %q; see --help\n", name, flag.Arg(0))
		os.Exit(2)
	}
	c, err := config.Load(*file, os.Environ())
	if err == nil {
		c.NATS.URL = cmp.Or(*url, c.NATS.URL)
		err = Env{Config: c, Log: Logger(c.Log)}.monitored(name, *address, run)
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", name, err)
		os.Exit(1)
	}
}
