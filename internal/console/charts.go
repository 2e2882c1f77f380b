package console

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/audit"
	"github.com/sluice/sluice/internal/ops"
)

// series is one colour of the volume chart: the statuses of one tone.
type series struct {
	Tone, Label string
	Jobs        uint64
}

type chartsPage struct {
	audit.Charts
	Span  string
	Spans []span
	// Failure is why ClickHouse gave no answer.
	Failure string

	Total   uint64
	Series  []series
	Step    time.Duration
	Columns []column
	// Scale holds the values on the vertical axis from the top down, and Ticks the times along the other.
	Scale []uint64
	Ticks []tick
}

// column and block are placed in percentages, so that the chart fits any width.
type column struct {
	X, Width, Label string
	Blocks          []block
}

type block struct{ Tone, Y, Height string }

type tick struct{ X, Label string }

func showCharts(v *visit) error {
	body := &chartsPage{Span: cmp.Or(v.r.Form.Get("since"), "24h"), Spans: spans}
	since, err := spanStart(body.Span)
	if err != nil {
		return err
	}
	if body.Charts, err = v.call(ops.Charts, audit.ChartQuery{Since: since}); err != nil {
		body.Failure = err.Error()
	}
	body.drawVolume()
	return v.show(page{Template: "charts", Title: "Charts", Section: "charts", Interval: 30 * time.Second, Body: body})
}

func (c *chartsPage) drawVolume() {
	c.Step = time.Duration(c.StepSeconds) * time.Second
	c.Series = []series{
		{Tone: "good", Label: "completed"}, {Tone: "refused", Label: "denied or rejected"}, {Tone: "bad", Label: "failed or cut short"},
		{Tone: "quiet", Label: "invalid, expired or cancelled"}, {Tone: "busy", Label: "unfinished"},
	}
	stacks, tallest := make([][]uint64, len(c.Volume)), uint64(0)
	for i, bucket := range c.Volume {
		stacks[i] = make([]uint64, len(c.Series))
		var height uint64
		for status, jobs := range bucket.Jobs {
			at := len(c.Series) - 1
			if status.Final() {
				at = slices.IndexFunc(c.Series, func(s series) bool { return s.Tone == tone(status) })
			}
			stacks[i][at] += jobs
			c.Series[at].Jobs += jobs
			height += jobs
		}
		c.Total, tallest = c.Total+height, max(tallest, height)
	}
	half := roundUp((tallest + 1) / 2)
	c.Scale = []uint64{2 * half, half, 0}
	top, slots := float64(2*half), float64(len(stacks))
	for i, stack := range stacks {
		col := column{X: percent(float64(i)+.1, slots), Width: percent(.8, slots)}
		label, base := []string{c.Volume[i].Start.UTC().Format("2 Jan 15:04 UTC")}, top
		for at, jobs := range stack {
			if jobs > 0 {
				base -= float64(jobs)
				col.Blocks = append(col.Blocks, block{c.Series[at].Tone, percent(base, top), percent(float64(jobs), top)})
				label = append(label, fmt.Sprintf("%s %s", count(jobs), c.Series[at].Label))
			}
		}
		col.Label = strings.Join(label, "\n")
		c.Columns = append(c.Columns, col)
	}
	if len(stacks) > 0 {
		c.Ticks = ticks(c.Volume[0].Start.UTC(), c.Step*time.Duration(len(stacks)))
	}
}

// ticks returns a few round times along an axis.
func ticks(start time.Time, length time.Duration) (all []tick) {
	const most, day = 5, 24 * time.Hour
	every, layout := (length/most + day).Truncate(day), "2 Jan"
	for _, step := range []time.Duration{6 * time.Hour, time.Hour, 15 * time.Minute} {
		if length <= most*step {
			every, layout = step, "15:04"
		}
	}
	for at := start.Truncate(every).Add(every); at.Before(start.Add(length)); at = at.Add(every) {
		all = append(all, tick{percent(float64(at.Sub(start)), float64(length)), at.Format(layout)})
	}
	return all
}

// roundUp returns the least number from 1 up that is at least n and has one leading digit.
func roundUp(n uint64) uint64 {
	n = max(n, 1)
	unit := uint64(math.Pow10(len(fmt.Sprint(n)) - 1))
	return (n + unit - 1) / unit * unit
}

// Widest is the value that fills a bar of spreads.
func (*chartsPage) Widest(spreads []audit.Spread) (widest float64) {
	for _, spread := range spreads {
		widest = max(widest, spread.P99)
	}
	return widest
}
