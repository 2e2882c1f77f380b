package hindsight

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aymanbagabas/go-udiff"

	"github.com/sluice/sluice/internal/policy"
	"github.com/sluice/sluice/internal/textsafe"
)

const (
	emptyPolicy      = "version: 1\n"
	citedCommandSize = 100
)

// Patch returns a unified diff that adds the suggestions to the policy file, with their evidence as comments.
func (s *Suggester) Patch(suggestions []Suggestion) (string, error) {
	text, err := addRules(s.text, suggestions)
	if err == nil {
		_, err = policy.Parse(s.name, []byte(text))
	}
	if err != nil {
		return "", err
	}
	from := "a/" + s.name
	if s.text == "" {
		from = "/dev/null"
	}
	return udiff.Unified(from, "b/"+s.name, s.text, text), nil
}

// addRules puts rules at the end of a policy's list, and leaves every other line as it is.
func addRules(text string, suggestions []Suggestion) (string, error) {
	lines := strings.Split(strings.TrimSuffix(cmp.Or(text, emptyPolicy), "\n"), "\n")
	key := slices.IndexFunc(lines, func(line string) bool { return strings.HasPrefix(line, "rules:") })
	if key < 0 {
		key, lines = len(lines), append(lines, "rules:")
	}
	value, _, _ := strings.Cut(strings.TrimPrefix(lines[key], "rules:"), "#")
	if value = strings.TrimSpace(value); value == "[]" {
		lines[key] = strings.TrimRight(strings.Replace(lines[key], "[]", "", 1), " ")
	}
	end, indent, first := key+1, "  ", true
	for i, line := range lines[key+1:] {
		content := strings.TrimSpace(line)
		if content == "" || content[0] == '#' {
			continue
		}
		if line[0] != ' ' && line[0] != '-' {
			break
		}
		if first {
			indent, first = line[:strings.Index(line, content)], false
			value += strings.TrimPrefix(content[:1], "-")
		}
		end = key + 2 + i
	}
	if value != "" && value != "[]" || strings.HasPrefix(strings.TrimSpace(text), "{") {
		return "", errors.New(`rules can be added only to a policy that lists them under "rules:", each on a line that starts with a dash`)
	}
	var added []string
	for _, suggestion := range suggestions {
		for line := range strings.Lines(suggestion.comment() + suggestion.Rule) {
			added = append(added, indent+strings.TrimSuffix(line, "\n"))
		}
	}
	return strings.Join(slices.Insert(lines, end, added...), "\n") + "\n", nil
}

func (s Suggestion) comment() string {
	var text strings.Builder
	fmt.Fprintf(&text, "# Suggested, since it was %s:\n", s.Why)
	for _, e := range s.Evidence {
		verdict := strings.TrimSuffix(string(e.Verdict)+" by "+e.Operator, " by ")
		line := fmt.Sprintf("%s, job %s of %s, %s: %s", e.Time.UTC().Format(time.DateOnly), e.ID, e.Agent, verdict, textsafe.Shorten(e.Command, citedCommandSize))
		fmt.Fprintf(&text, "#   %s\n", textsafe.Visible(line))
	}
	return text.String()
}
