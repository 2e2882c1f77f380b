//go:build linux

package main

import (
	"fmt"
	"runtime"
	"time"

	"github.com/sluice/sluice/internal/sandbox/docker/dockertest"
	"github.com/sluice/sluice/internal/stacktest"
	"github.com/sluice/sluice/wire"
)

var _ = topic("docker", containers)

// containers compares a worker whose tiers all run in Docker with that daemon's own command line.
// The peers get a tiny image, no network and no limits, which is the quickest that Docker can be.
func containers(b *bench) {
	if reason := dockertest.Lacks(); reason != "" {
		b.Logf("not measured: %s", reason)
		return
	}
	host := dockertest.Start(b, 0).Host
	dockertest.Import(b, host, dockertest.Root(b, "sleep"), "peer")
	s := stacktest.Start(b, stacktest.Options{Config: fmt.Sprintf("docker: {host: %q, tiers: [low, medium, high]}", host)})
	docker := func(args ...string) func() { return process(s, "docker", append([]string{"--host", host}, args...)...) }
	docker("run", "--detach", "--name=running", "--network=none", "--stop-signal=KILL", "peer", "sleep", "3600")()

	const command = "echo hi"
	ours := job(s, wire.Intent{Command: command})
	// The rest is long enough for the daemon to replace a container.
	times := race(15, 400*time.Millisecond, ours, docker("exec", "running", "bash", "-c", command))
	b.atMost(command+" in a container, median", times[0].median(), "docker exec", times[1].median(), 0.1)

	// Containers that were built ahead are used up first, and the removal of used ones is waited out.
	const rounds, period = 2, 5 * time.Second
	callers := 2 * runtime.NumCPU()
	var rate, peer perSecond
	for range rounds {
		throughput(callers, period/5, ours)
		rate += throughput(callers, period, ours) / rounds
		time.Sleep(period / 3)
		peer += throughput(callers, period, docker("run", "--rm", "--network=none", "peer", "bash", "-c", command)) / rounds
	}
	b.atLeast(command+" in containers, sustained", rate, "docker run --rm", peer, 1)
}
