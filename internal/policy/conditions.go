package policy

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	_ "time/tzdata" // so that a policy means the same on every host

	"github.com/sluice/sluice/internal/spell"
)

// fieldError is a fault in one field of an entry.
type fieldError struct {
	field string
	err   error
}

func (e *fieldError) Error() string { return e.err.Error() }

// at places err, if there is one, at a field.
func at(field string, err error) error {
	if err == nil {
		return nil
	}
	if inner, ok := errors.AsType[*fieldError](err); ok {
		return &fieldError{field + "." + inner.field, inner.err}
	}
	return &fieldError{field, err}
}

func oneOf[T ~string](field string, word T, valid ...string) error {
	if slices.Contains(valid, string(word)) {
		return nil
	}
	return at(field, fmt.Errorf("unknown value %.80q; %s", word, spell.Hint(string(word), valid)))
}

// allOf checks the plain words of a list of [names].
func allOf[T ~string](field string, words []T, valid ...string) error {
	for _, word := range words {
		if err := oneOf(field, strings.TrimPrefix(string(word), "!"), valid...); err != nil && !hasWildcard(string(word)) {
			return err
		}
	}
	return nil
}

// An empty list would quietly match everything, or nothing.
var errEmptyList = errors.New("the list is empty; fill it or remove it")

func setNames(into *names, field string, globs []string) (err error) {
	if globs != nil && len(globs) == 0 {
		return at(field, errEmptyList)
	}
	*into, err = newNames(globs)
	return at(field, err)
}

func setPaths(into *paths, field string, globs []string) (err error) {
	if globs != nil && len(globs) == 0 {
		return at(field, errEmptyList)
	}
	*into, err = newPaths(globs)
	return at(field, err)
}

// requestConditions is a compiled [RequestMatch]. Nil holds for every request.
type requestConditions struct {
	agents, roles, workspaces, targets, risk, tools names
	hours                                           *hours
}

func compileRequestMatch(m *RequestMatch, roles []string) (*requestConditions, error) {
	if m.Agents == nil && m.Roles == nil && m.Workspaces == nil && m.Targets == nil && m.Risk == nil && m.Tools == nil && m.Hours == nil {
		return nil, nil
	}
	c := &requestConditions{}
	var err error
	if m.Hours != nil {
		c.hours, err = compileHours(m.Hours)
	}
	return c, cmp.Or(
		at("hours", err),
		allOf("roles", m.Roles, roles...),
		allOf("risk", m.Risk, "low", "medium", "high"),
		setNames(&c.agents, "agents", m.Agents),
		setNames(&c.roles, "roles", m.Roles),
		setNames(&c.workspaces, "workspaces", m.Workspaces),
		setNames(&c.targets, "targets", m.Targets),
		setNames(&c.risk, "risk", m.Risk),
		setNames(&c.tools, "tools", m.Tools),
	)
}

func (c *requestConditions) hold(r *Request) bool {
	return c == nil || c.risk.take(string(r.Intent.RiskLevel)) && c.roles.take(r.Role) && c.agents.take(r.Agent) &&
		c.workspaces.take(r.Workspace) && c.targets.take(r.Target) && c.tools.take(r.toolName()) && (c.hours == nil || c.hours.hold(r.Time))
}

type hours struct {
	days     [7]bool
	from, to int // minutes after midnight
	zone     *time.Location
	outside  bool
}

func compileHours(entry *hoursEntry) (*hours, error) {
	h := &hours{outside: entry.Outside}
	dayNames := []string{"sun", "mon", "tue", "wed", "thu", "fri", "sat"}
	for _, day := range entry.Days {
		if err := oneOf("days", strings.ToLower(day), dayNames...); err != nil {
			return nil, err
		}
		h.days[slices.Index(dayNames, strings.ToLower(day))] = true
	}
	for day := range h.days {
		h.days[day] = h.days[day] || len(entry.Days) == 0
	}
	var err, fromErr, toErr error
	if h.zone, err = time.LoadLocation(entry.Zone); err != nil || entry.Zone == "" || entry.Zone == "Local" {
		return nil, at("zone", fmt.Errorf("expected a time zone such as UTC or Europe/Berlin, found %.80q", entry.Zone))
	}
	h.from, fromErr = minutes(cmp.Or(entry.From, "00:00"))
	h.to, toErr = minutes(cmp.Or(entry.To, "24:00"))
	return h, cmp.Or(at("from", fromErr), at("to", toErr))
}

func minutes(clock string) (int, error) {
	if clock == "24:00" {
		return 24 * 60, nil
	}
	t, err := time.Parse("15:04", clock)
	if err != nil {
		return 0, fmt.Errorf("expected a time such as 09:00 or 17:30, found %.80q", clock)
	}
	return t.Hour()*60 + t.Minute(), nil
}

// hold takes a span that passes midnight to belong to the day on which it starts.
func (h *hours) hold(t time.Time) bool {
	t = t.In(h.zone)
	day, now := t.Weekday(), t.Hour()*60+t.Minute()
	inside := h.days[day] && h.from <= now && now < h.to
	if h.to <= h.from {
		inside = h.days[day] && h.from <= now || h.days[(day+6)%7] && now < h.to
	}
	return inside != h.outside
}
