//go:build linux

// Command chaos drives jobs through a fleet of real processes while it breaks them, then checks
// that the promises held. docs/fleet.md describes it. It needs root and clickhouse-server.
package main

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/sluice/sluice/chaos/trial"
	"github.com/sluice/sluice/internal/sandbox/docker/dockertest"
	"github.com/sluice/sluice/internal/stacktest"
)

// shownProblems bounds what is printed for one check.
const shownProblems = 20

func main() {
	var o trial.Options
	flag.IntVar(&o.Jobs, "jobs", 10_000, "how many jobs to run")
	flag.Uint64Var(&o.Seed, "seed", rand.Uint64N(1e6), "picks the jobs and the order of faults")
	flag.BoolVar(&o.Quick, "quick", false, "leave out the faults that take long")
	flag.BoolVar(&o.Docker, "docker", dockertest.Lacks() == "", "let one worker use a Docker daemon that the run starts")
	flag.StringVar(&o.Logs, "logs", "", "a `folder` for the services' logs and the list of faults")
	sabotage := flag.String("break", "", "break the promise of one `check` on purpose: "+strings.Join(checkNames(), ", "))
	flag.Parse()
	broken, known := trial.CheckNamed(*sabotage)
	if flag.NArg() > 0 || o.Jobs < 1 || *sabotage != "" && !known {
		flag.Usage()
		os.Exit(2)
	}
	if reason := trial.Lacks(); reason != "" {
		fmt.Fprintln(os.Stderr, "chaos:", reason)
		os.Exit(2)
	}
	ctx, _ := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	fmt.Printf("%d jobs, seed %d\n", o.Jobs, o.Seed)
	var runner stacktest.Runner
	held := false
	runner.Step(func() {
		t := trial.Run(ctx, &runner, o)
		if known {
			broken.Break(t)
		}
		evidence := t.Gather()
		fmt.Print(t.Summary(evidence))
		held = judge(evidence)
	})
	if !held || runner.Failed() {
		os.Exit(1)
	}
}

func checkNames() (names []string) {
	for _, check := range trial.Checks {
		names = append(names, check.Name)
	}
	return names
}

func judge(evidence *trial.Evidence) (held bool) {
	held = true
	for _, check := range trial.Checks {
		problems := check.Problems(evidence)
		if len(problems) == 0 {
			fmt.Println("held  ", check.Promise)
			continue
		}
		held = false
		fmt.Printf("BROKEN %s (%d)\n         %s\n", check.Promise, len(problems), strings.Join(problems[:min(len(problems), shownProblems)], "\n         "))
	}
	return held
}
