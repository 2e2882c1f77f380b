package registry

import (
	"context"
	"maps"
	"time"
)

// TakeTurn spends one of an agent's rate jobs per period, across all dispatchers. If none is
// left it returns how long until there is one.
func (r *Registry) TakeTurn(ctx context.Context, agent string, rate int, per time.Duration) (wait time.Duration, err error) {
	// The stored time is when the agent's allowance will be whole again.
	_, err = modify(ctx, r.control, "rate."+agent, func(whole *time.Time) (bool, error) {
		now := time.Now()
		if whole.Before(now) {
			*whole = now
		}
		*whole = whole.Add(per / time.Duration(rate))
		wait = max(0, whole.Sub(now)-per)
		return wait == 0, nil
	})
	return wait, err
}

// TakeSeat admits a job as one of an agent's limit running jobs, across all workers. Seats are
// never handed back, so a crash cannot leak one: vacated is asked about each when all are taken.
func (r *Registry) TakeSeat(ctx context.Context, agent, id string, limit int, vacated func(id string, taken time.Time) bool) (seated bool, err error) {
	_, err = modify(ctx, r.control, "seats."+agent, func(seats *map[string]time.Time) (bool, error) {
		if *seats == nil {
			*seats = map[string]time.Time{}
		}
		delete(*seats, id)
		if len(*seats) >= limit {
			maps.DeleteFunc(*seats, vacated)
		}
		seated = len(*seats) < limit
		(*seats)[id] = time.Now()
		return seated, nil
	})
	return seated && err == nil, err
}
