package spell

import (
	"strings"
	"testing"
)

func TestNearest(t *testing.T) {
	names := []string{"id", "command", "timeout", "working_dir", "workspace", "risk_level", "env", "hosts"}
	for word, want := range map[string]string{
		"command": "command", "comand": "command", "COMMAND": "command", "tiemout": "timeout",
		"workingDir": "working_dir", "working_directory": "working_dir", "timeout_seconds": "timeout",
		"risk": "risk_level", "environment": "env", "host": "hosts", "evn": "env",
		"": "", "x": "", "banana": "", strings.Repeat("command", 100): "",
	} {
		if got := Nearest(word, names); got != want {
			t.Errorf("Nearest(%q) = %q, want %q", word, got, want)
		}
	}
}

func TestHint(t *testing.T) {
	for word, want := range map[string]string{"jsno": `did you mean "json"?`, "xml": "expected one of: json, text"} {
		if got := Hint(word, []string{"json", "text"}); got != want {
			t.Errorf("Hint(%q) = %q, want %q", word, got, want)
		}
	}
}
