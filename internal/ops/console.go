package ops

import (
	"time"

	"github.com/sluice/sluice/wire"
)

// The verbs behind the web console.
const (
	// Open counts the jobs that have not ended.
	Open Verb[None, []OpenJobs] = "open"
	// Login issues a code with which one browser can act as the caller.
	Login Verb[None, LoginCode] = "login"
	// Logout ends all of the caller's browser sessions.
	Logout Verb[None, None] = "logout"
)

// OpenJobs counts the unfinished jobs that are alike in all but their age.
type OpenJobs struct {
	Agent string `json:"agent"`
	// Tier is empty for jobs that are yet to be judged.
	Tier   wire.Tier   `json:"tier"`
	Status wire.Status `json:"status"`
	// Paused is set if a pause keeps them from starting.
	Paused bool `json:"paused"`
	Count  int  `json:"count"`
	// Oldest is when the first of them entered its status.
	Oldest time.Time `json:"oldest"`
}

// Tally adds up the jobs in one status. With none, oldest is zero.
func Tally(open []OpenJobs, status wire.Status) (count int, oldest time.Time) {
	for _, jobs := range open {
		if jobs.Status == status {
			if count += jobs.Count; oldest.IsZero() || jobs.Oldest.Before(oldest) {
				oldest = jobs.Oldest
			}
		}
	}
	return count, oldest
}

// LoginCode works once, until it expires.
type LoginCode struct {
	// URL opens the console and logs in with Code.
	URL     string    `json:"url"`
	Code    string    `json:"code"`
	Expires time.Time `json:"expires"`
}
