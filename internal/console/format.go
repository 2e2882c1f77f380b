package console

import (
	"cmp"
	"fmt"
	"html/template"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/approval"
	"github.com/sluice/sluice/internal/textsafe"
	"github.com/sluice/sluice/wire"
)

// formats are the templates' functions. None returns HTML, so all that they return is escaped.
// Text from an agent also goes through line or pieces, which make hidden characters visible.
func formats(installation string) template.FuncMap {
	marker := regexp.MustCompile(`\[redacted:` + regexp.QuoteMeta(installation) + `:[\w-]+\]`)
	return template.FuncMap{
		"line":            textsafe.Visible,
		"pieces":          func(text string) []piece { return pieces(marker, text) },
		"lines":           func(text string) int { return strings.Count(strings.TrimSuffix(text, "\n"), "\n") + 1 },
		"join":            func(items any) string { return textsafe.Visible(strings.Trim(fmt.Sprint(items), "[]")) },
		"words":           func(name any) string { return strings.ReplaceAll(fmt.Sprint(name), "_", " ") },
		"list":            func(items ...any) []any { return items },
		"exit":            exit,
		"roughly":         roughly,
		"isName":          wire.ValidName,
		"tone":            tone,
		"count":           count,
		"plural":          plural,
		"size":            size,
		"duration":        duration,
		"ms":              func(ms any) string { return duration(time.Duration(number(ms) * float64(time.Millisecond))) },
		"since":           func(t time.Time) string { return roughly(time.Since(t)) },
		"until":           func(t time.Time) string { return roughly(time.Until(t)) },
		"percent":         func(part, whole any) string { return percent(number(part), number(whole)) },
		"objectWarning":   func() string { return approval.ObjectWarning },
		"redactedWarning": func() string { return approval.RedactedWarning },
	}
}

// piece is a run of an agent's text, or a marker that stands for a secret.
type piece struct {
	Text   string
	Marker bool
}

func pieces(marker *regexp.Regexp, text string) (all []piece) {
	text, end := textsafe.Block(text), 0
	for _, at := range marker.FindAllStringIndex(text, -1) {
		all, end = append(all, piece{text[end:at[0]], false}, piece{text[at[0]:at[1]], true}), at[1]
	}
	return append(all, piece{text[end:], false})
}

// tone is the colour of a status.
func tone(status wire.Status) string {
	switch status {
	case wire.StatusCompleted:
		return "good"
	case wire.StatusQueued, wire.StatusRunning:
		return "busy"
	case wire.StatusAwaitingApproval:
		return "warn"
	case wire.StatusDenied, wire.StatusRejected:
		return "refused"
	case wire.StatusCancelled, wire.StatusExpired, wire.StatusInvalid:
		return "quiet"
	}
	return "bad"
}

func exit(code *int) string {
	if code == nil {
		return ""
	}
	return strconv.Itoa(*code)
}

// number reads any number that a template passes.
func number(value any) float64 {
	n, _ := strconv.ParseFloat(fmt.Sprint(value), 64)
	return n
}

func count(n any) string {
	digits := fmt.Sprint(n)
	for at := len(digits) - 3; at > 0; at -= 3 {
		digits = digits[:at] + "," + digits[at:]
	}
	return digits
}

func plural(n any, noun string) string {
	if number(n) != 1 {
		noun += "s"
	}
	return count(n) + " " + noun
}

func percent(part, whole float64) string {
	return strconv.FormatFloat(100*part/cmp.Or(whole, 1), 'f', 2, 64) + "%"
}

func size(bytes any) string {
	n, units := number(bytes), []string{"B", "KiB", "MiB", "GiB", "TiB"}
	for n >= 1024 && len(units) > 1 {
		n, units = n/1024, units[1:]
	}
	return strings.TrimSuffix(fmt.Sprintf("%.1f", n), ".0") + " " + units[0]
}

func duration(d time.Duration) string {
	switch d = max(d, 0); {
	case d < 10*time.Millisecond:
		return strings.TrimSuffix(fmt.Sprintf("%.1f", d.Seconds()*1000), ".0") + " ms"
	case d < time.Second:
		return fmt.Sprintf("%d ms", d.Milliseconds())
	case d < time.Minute:
		return fmt.Sprintf("%.1f s", d.Seconds())
	case d < time.Hour:
		return fmt.Sprintf("%d min %d s", d/time.Minute, d%time.Minute/time.Second)
	}
	return fmt.Sprintf("%d h %d min", d/time.Hour, d%time.Hour/time.Minute)
}

// roughly gives one unit.
func roughly(d time.Duration) string {
	const day = 24 * time.Hour
	switch d = max(d, 0); {
	case d < time.Minute:
		return fmt.Sprintf("%d s", d/time.Second)
	case d < 2*time.Hour:
		return fmt.Sprintf("%d min", d/time.Minute)
	case d < 2*day:
		return fmt.Sprintf("%d h", d/time.Hour)
	}
	return fmt.Sprintf("%d days", d/day)
}
