//go:build linux

// Command bench measures Sluice beside its peers, in one run, and prints each ratio with its target.
// Arguments pick topics; the default is all but soak, which takes long.
package main

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/stacktest"
)

var topics = map[string]func(*bench){}

// topic adds a group of measures: var _ = topic("name", measure).
//
//nolint:unparam // the result lets the call be a declaration
func topic(name string, measure func(*bench)) bool {
	topics[name] = measure
	return true
}

func main() {
	all := slices.Sorted(maps.Keys(topics))
	names := os.Args[1:]
	if len(names) == 0 {
		names = slices.DeleteFunc(slices.Clone(all), func(name string) bool { return name == soakTopic })
	}
	fmt.Printf("%d cores, %s\n", runtime.NumCPU(), runtime.Version())
	status := 0
	for _, name := range names {
		if topics[name] == nil {
			fmt.Fprintf(os.Stderr, "there is no topic %q; use: %s\n", name, strings.Join(all, ", "))
			os.Exit(2)
		}
		fmt.Printf("\n== %s\n", name)
		b := &bench{}
		if b.Step(func() { topics[name](b) }); b.Failed() {
			status = 1
		}
	}
	os.Exit(status)
}

// bench is one topic's run.
type bench struct{ stacktest.Runner }

// has reports whether a peer is installed, and says so if it is not.
func (b *bench) has(program string) bool {
	_, err := exec.LookPath(program)
	if err != nil {
		b.Logf("not measured: %s is not installed", program)
	}
	return err == nil
}

// number is a time, a rate, a size or a count.
type number interface {
	time.Duration | perSecond | megabytes | int
}

type (
	perSecond float64
	megabytes float64
)

func (r perSecond) String() string { return fmt.Sprintf("%.0f/s", float64(r)) }
func (m megabytes) String() string { return fmt.Sprintf("%.1f MB", float64(m)) }

func show(value any) any {
	if d, ok := value.(time.Duration); ok && d < time.Second {
		return fmt.Sprintf("%.3g ms", d.Seconds()*1000)
	} else if ok {
		return fmt.Sprintf("%.3g s", d.Seconds())
	}
	return value
}

// atMost prints a measure whose target is at most limit times its peer.
func (b *bench) atMost[N number](what string, ours N, peerName string, peer N, limit float64) {
	b.compare(what, ours, peerName, peer, "at most", limit, float64(ours) <= limit*float64(peer))
}

// atLeast prints a measure whose target is at least limit times its peer.
func (b *bench) atLeast[N number](what string, ours N, peerName string, peer N, limit float64) {
	b.compare(what, ours, peerName, peer, "at least", limit, float64(ours) >= limit*float64(peer))
}

func (b *bench) compare[N number](what string, ours N, peerName string, peer N, bound string, limit float64, met bool) {
	verdict := map[bool]string{true: "met", false: "MISSED"}[met]
	fmt.Printf("%-6s %s: %v; %s: %v; ratio %.2f, target %s %g\n", verdict, what, show(ours), peerName, show(peer), float64(ours)/float64(peer), bound, limit)
}

// note prints a figure that has no target.
func (*bench) note(what string, value any) { fmt.Printf("%-6s %s: %v\n", "", what, show(value)) }
