package ledger

// Decides reports whether an event from [Event.Enter] is the one in which its job is judged.
func (e Event) Decides() bool { return e.previous == Waiting || e.Step == 1 && e.Kind != Waiting }

// Deciding returns the event of a job's history in which it was judged, or the first if it has yet to be.
func Deciding(history []Event) Event {
	if history[0].Kind == Waiting && len(history) > 1 {
		return history[1]
	}
	return history[0]
}
