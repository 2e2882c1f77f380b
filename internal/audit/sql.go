package audit

import (
	"fmt"
	"strings"
	"time"
)

// sql is text in which every value is a literal. Old servers take no parameters, and the
// driver's own binding cannot nest.
type sql string

// bind puts a value in the place of each question mark.
func bind(template string, values ...any) sql {
	var text strings.Builder
	for _, value := range values {
		before, after, _ := strings.Cut(template, "?")
		text.WriteString(before + literal(value))
		template = after
	}
	return sql(text.String() + template)
}

func literal(value any) string {
	switch v := value.(type) {
	case sql:
		return string(v)
	case conditions:
		return join(v, " AND ")
	case []string:
		return join(v, ", ")
	case []uint64:
		return join(v, ", ")
	case int, int64, uint64:
		return fmt.Sprint(v)
	case time.Time:
		return fmt.Sprintf("toDateTime(%d, 'UTC')", dateTime(v))
	case string:
		return quote(v)
	}
	panic(fmt.Sprintf("no SQL literal for %T", value))
}

// dateTime returns the nearest moment that every server's DateTime and Date can hold, in seconds.
func dateTime(moment time.Time) int64 {
	const year2100 = 4102444800
	return min(max(moment.Unix(), 0), year2100)
}

func join[T any](values []T, separator string) string {
	literals := make([]string, len(values))
	for i, value := range values {
		literals[i] = literal(value)
	}
	return strings.Join(literals, separator)
}

// quote escapes every byte that a server or the driver could give a meaning to.
func quote(text string) string {
	quoted := []byte{'\''}
	for _, c := range []byte(text) {
		if 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || strings.IndexByte(" _-./", c) >= 0 {
			quoted = append(quoted, c)
		} else {
			quoted = fmt.Appendf(quoted, `\x%02X`, c)
		}
	}
	return string(append(quoted, '\''))
}

// conditions must all hold.
type conditions []sql

func (c *conditions) add(wanted bool, template string, values ...any) {
	if wanted {
		*c = append(*c, bind(template, values...))
	}
}

// addSpan selects jobs by agent and time of submission. A zero value selects all.
func (c *conditions) addSpan(agent string, since, until time.Time) {
	c.add(agent != "", "agent = ?", agent)
	// An old server uses the table's key only if the day is spelled out.
	c.add(!since.IsZero(), "submitted >= ? AND toDate(submitted) >= toDate(?)", since, since)
	c.add(!until.IsZero(), "submitted <= ? AND toDate(submitted) <= toDate(?)", until, until)
}

func into(columns ...any) []any { return columns }
