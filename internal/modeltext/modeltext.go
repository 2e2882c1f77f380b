// Package modeltext words a job's result for a language model.
package modeltext

import (
	"fmt"
	"strings"

	"github.com/sluice/sluice/wire"
)

const maxListedChanges = 30

// Failed reports whether a model should take the result as an error.
func Failed(r wire.Result) bool {
	return r.Status.Final() && (r.Status != wire.StatusCompleted || r.ExitCode != nil && *r.ExitCode != 0)
}

// Result gives the output as it is, then only what the model could not assume: a plain success
// that changed nothing is just its output.
func Result(r wire.Result) string {
	var parts []string
	if r.Stdout != "" {
		parts = append(parts, r.Stdout)
	}
	if r.Stderr != "" {
		parts = append(parts, "[stderr]\n"+r.Stderr)
	}
	if strings.Contains(r.Stdout, "\ufffd") {
		parts = append(parts, "[\ufffd may stand for bytes that are not UTF-8. Writing this text back would lose them; edit_file keeps them.]")
	}
	facts := []string{string(r.Status)}
	if r.ExitCode != nil {
		facts = append(facts, fmt.Sprintf("exit code %d", *r.ExitCode))
	}
	if len(parts) == 0 || Failed(r) || r.Message != "" || len(r.Changes) > 0 {
		parts = append(parts, strings.TrimSpace(fmt.Sprintf("[job %s: %s] %s", r.ID, strings.Join(facts, ", "), r.Message)))
	}
	if len(r.Changes) > 0 {
		parts = append(parts, changes(r))
	}
	for i := range len(parts) - 1 {
		parts[i] = strings.TrimSuffix(parts[i], "\n")
	}
	return strings.Join(parts, "\n")
}

func changes(r wire.Result) string {
	var listed []string
	for _, change := range r.Changes[:min(len(r.Changes), maxListedChanges)] {
		listed = append(listed, fmt.Sprintf("%s %q", change.Change, change.Path))
	}
	if more := r.ChangeTotals.Added + r.ChangeTotals.Modified + r.ChangeTotals.Deleted - len(listed); more > 0 {
		listed = append(listed, fmt.Sprintf("and %d more", more))
	}
	if !r.Applied {
		return "[not applied] " + strings.Join(listed, ", ")
	}
	return "[applied] " + strings.Join(listed, ", ")
}
