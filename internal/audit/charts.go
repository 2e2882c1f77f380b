package audit

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/wire"
)

const (
	maxBuckets = 120
	maxBars    = 10
	day        = 24 * time.Hour
	maxSpan    = 50 * 365 * day
	// noRule stands for denials by a rate limit or of a revoked agent.
	noRule = "(no rule)"
)

// Normalise fills in the query's defaults, or says what is wrong with it.
func (q ChartQuery) Normalise() (ChartQuery, error) {
	if q.Until.IsZero() {
		q.Until = time.Now()
	}
	if q.Since.IsZero() {
		q.Since = q.Until.Add(-day)
	}
	if span := q.Until.Sub(q.Since); span < 0 || span > maxSpan || q.Since.Unix() < 0 {
		return q, errors.New("the span must start before it ends, not before 1970, and be at most 50 years long")
	}
	if q.Agent != "" {
		return q, wire.CheckName("agent name", q.Agent)
	}
	return q, nil
}

// step returns a round width for the buckets of a span.
func (q ChartQuery) step() time.Duration {
	least := q.Until.Sub(q.Since) / maxBuckets
	for _, step := range []time.Duration{time.Second, 10 * time.Second, time.Minute, 5 * time.Minute, 30 * time.Minute, time.Hour, 3 * time.Hour, 12 * time.Hour} {
		if step >= least {
			return step
		}
	}
	return (least + day - 1).Truncate(day)
}

// Charts answers a normalised query.
func (a *Auditor) Charts(ctx context.Context, q ChartQuery) (Charts, error) {
	if a.house == nil {
		return Charts{}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	h := a.house
	if err := h.ensure(ctx); err != nil {
		return Charts{}, err
	}
	charts := Charts{Enabled: true, StepSeconds: int64(q.step().Seconds())}
	var within conditions
	within.addSpan(q.Agent, q.Since, q.Until)
	ended, err := h.endedJobs(ctx, within)
	if err != nil {
		return Charts{}, err
	}
	var group errgroup.Group
	group.Go(func() error { return h.volume(ctx, q, ended, within, &charts) })
	group.Go(func() (err error) {
		charts.Latency, err = h.spreads(ctx, bind("SELECT tier AS name, total_ms - approval_ms AS ms FROM ? AND attempts > 0 AND background = 0", ended))
		return err
	})
	group.Go(func() (err error) {
		charts.ApprovalWait, err = h.spreads(ctx, bind(`SELECT multiIf(state = 'rejected', state, decider != '', 'approved', state) AS name, ms FROM (
			SELECT argMax(status, last_seq) AS state, argMax(approver, last_seq) AS decider, max(approval_ms) AS ms
			FROM job_versions PREWHERE asked = 1 WHERE ? GROUP BY seq) WHERE state != 'awaiting_approval'`, within))
		return err
	})
	group.Go(func() error {
		var bar Count
		text := bind("SELECT denied_by, count() AS jobs FROM ? AND status = 'denied' GROUP BY denied_by ORDER BY jobs DESC, denied_by LIMIT ?", ended, maxBars)
		return h.query(ctx, text, into(&bar.Name, &bar.Jobs), func() error {
			charts.Denials = append(charts.Denials, Count{cmp.Or(bar.Name, noRule), bar.Jobs})
			return nil
		})
	})
	err = group.Wait()
	return charts, err
}

// endedJobs returns a table and a condition that select each ended job once. An ended job has
// one row unless its batch was sent again, and looking for that costs a fraction of what FINAL does.
func (h *house) endedJobs(ctx context.Context, within conditions) (sql, error) {
	var repeats uint64
	text := bind(`SELECT count() FROM (SELECT intDiv(seq, ?) AS block FROM job_versions WHERE ? AND ended = 1
		GROUP BY block HAVING count() > uniqExact(toUInt16(seq)))`, seqBlock, within)
	err := h.query(ctx, text, into(&repeats), func() error { return nil })
	if repeats > 0 {
		return bind("job_versions FINAL WHERE ? AND ended = 1", within), err
	}
	return bind("job_versions WHERE ? AND ended = 1", within), err
}

// volume fills in the jobs over time and by agent.
func (h *house) volume(ctx context.Context, q ChartQuery, ended sql, within conditions, charts *Charts) error {
	step := charts.StepSeconds
	first := q.Since.Unix() / step
	for bucket := first; bucket <= q.Until.Unix()/step; bucket++ {
		charts.Volume = append(charts.Volume, Bucket{time.Unix(bucket*step, 0).UTC(), map[wire.Status]uint64{}})
	}
	var bucket uint32
	var status, agent string
	var jobs uint64
	agents := map[string]uint64{}
	count := func() error {
		if i := int64(bucket) - first; i >= 0 && i < int64(len(charts.Volume)) {
			charts.Volume[i].Jobs[wire.Status(status)] += jobs
			agents[agent] += jobs
		}
		return nil
	}
	// Numbers are quicker to group by than texts.
	const counts = `SELECT toUInt32(intDiv(toUInt32(submitted), ?)) AS bucket, any(status) AS state, any(agent) AS who, count()
		FROM ? GROUP BY bucket, cityHash64(status, agent) ORDER BY bucket, state, who`
	unended := bind(`(SELECT seq, submitted, agent, status, ended FROM job_versions
		PREWHERE seq IN (SELECT seq FROM job_versions PREWHERE ended = 0 WHERE ?) WHERE ?
		ORDER BY last_seq DESC LIMIT 1 BY seq) WHERE ended = 0`, within, within)
	// In this order, a job that ends meanwhile is not counted twice.
	for _, source := range []sql{ended, unended} {
		if err := h.query(ctx, bind(counts, step, source), into(&bucket, &status, &agent, &jobs), count); err != nil {
			return err
		}
	}
	for agent, jobs := range agents {
		charts.Agents = append(charts.Agents, Count{agent, jobs})
	}
	slices.SortFunc(charts.Agents, func(a, b Count) int { return cmp.Or(cmp.Compare(b.Jobs, a.Jobs), strings.Compare(a.Name, b.Name)) })
	charts.Agents = charts.Agents[:min(len(charts.Agents), maxBars)]
	return nil
}

// spreads returns the percentiles of ms for each name that a query selects.
func (h *house) spreads(ctx context.Context, source sql) (spreads []Spread, err error) {
	var s Spread
	var percentiles []float64
	text := bind("SELECT name, count(), quantilesExact(0.5, 0.95, 0.99)(ms) FROM (?) GROUP BY name ORDER BY name", source)
	err = h.query(ctx, text, into(&s.Name, &s.Jobs, &percentiles), func() error {
		s.P50, s.P95, s.P99 = percentiles[0], percentiles[1], percentiles[2]
		spreads = append(spreads, s)
		return nil
	})
	return spreads, err
}
