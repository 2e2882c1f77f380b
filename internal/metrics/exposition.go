package metrics

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// This file is Prometheus's text format. Its client libraries would add their package
// initialisers to the start of every sluice command.

// family names a metric and its labels, of which there are at most two.
type family struct {
	name, help string
	labels     []string
}

type labelValues [2]string

// scrape is the text of one answer. A family's samples must be written together.
type scrape struct {
	bytes.Buffer
	family string
}

func (s *scrape) sample(f family, kind, suffix string, values labelValues, value float64, more ...string) {
	if s.family != f.name {
		s.family = f.name
		fmt.Fprintf(s, "# HELP %s %s\n# TYPE %[1]s %[3]s\n", f.name, f.help, kind)
	}
	var pairs []string
	for i, label := range f.labels {
		pairs = append(pairs, label+"="+strconv.Quote(values[i])) // values are names, which Go and Prometheus quote alike
	}
	s.WriteString(f.name + suffix)
	if pairs = append(pairs, more...); len(pairs) > 0 {
		s.WriteString("{" + strings.Join(pairs, ",") + "}")
	}
	s.WriteString(" " + strconv.FormatFloat(value, 'f', -1, 64) + "\n")
}

// gauge takes a label, if there is one, as a name and a value.
func (s *scrape) gauge[Number int | uint64 | float64](name, help string, value Number, label ...string) {
	f, values := family{name: name, help: help}, labelValues{}
	if len(label) > 0 {
		f.labels, values[0] = label[:1], label[1]
	}
	s.sample(f, "gauge", "", values, float64(value))
}

// tally is a counter or, with bounds, a histogram.
type tally struct {
	family
	bounds []float64

	mu     sync.Mutex
	series map[labelValues]*series
}

type series struct {
	sum float64
	// counts has one for each bound, and a last one for what is above them all.
	counts []float64
}

func (t *tally) seriesLocked(labels []string) *series {
	var values labelValues
	copy(values[:], labels)
	if t.series[values] == nil {
		t.series[values] = &series{counts: make([]float64, len(t.bounds)+1)}
	}
	return t.series[values]
}

// declare makes a series exist at zero, so that Prometheus sees its first increase.
func (t *tally) declare(labels ...string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.seriesLocked(labels)
}

func (t *tally) add(value float64, labels ...string) {
	bucket, _ := slices.BinarySearch(t.bounds, value)
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.seriesLocked(labels)
	s.sum += value
	s.counts[bucket]++
}

func (t *tally) write(out *scrape) {
	copies := map[labelValues]series{}
	t.mu.Lock()
	for values, s := range t.series {
		copies[values] = series{s.sum, slices.Clone(s.counts)}
	}
	t.mu.Unlock()
	for _, values := range slices.SortedFunc(maps.Keys(copies), func(a, b labelValues) int { return slices.Compare(a[:], b[:]) }) {
		s := copies[values]
		if t.bounds == nil {
			out.sample(t.family, "counter", "", values, s.sum)
			continue
		}
		var total float64
		for i, count := range s.counts {
			bound := "+Inf"
			if i < len(t.bounds) {
				bound = strconv.FormatFloat(t.bounds[i], 'f', -1, 64)
			}
			total += count
			out.sample(t.family, "histogram", "_bucket", values, total, `le="`+bound+`"`)
		}
		out.sample(t.family, "histogram", "_sum", values, s.sum)
		out.sample(t.family, "histogram", "_count", values, total)
	}
}
