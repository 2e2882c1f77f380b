package config

import (
	"os"
	"strings"
	"testing"
)

func TestChatSettings(t *testing.T) {
	c, err := load(t, "", "OPENAI_API_KEY=not-named", "OPENAI_BASE_URL=http://localhost:1")
	if key, _ := c.Chat.APIKey(func(string) string { return "not-named" }); err != nil || c.Chat.URL != "" || key != "" {
		t.Errorf("the defaults are %+v, with key %q: %v", c.Chat, key, err)
	}

	c, err = load(t, "chat: {url: 'http://localhost:1/v1/chat/completions/', model: m, api_key_file: key}")
	if err != nil {
		t.Fatal(err)
	}
	equal(t, c.Chat.URL, "http://localhost:1/v1")
	for content, want := range map[string]string{"\ufeffthe-key\r\n": "the-key", "\n": "", "two\nlines": ""} {
		if err := os.WriteFile("conf/key", []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		if key, err := c.Chat.APIKey(os.Getenv); key != want || (err == nil) != (want != "") {
			t.Errorf("%q gives %q and %v", content, key, err)
		}
	}

	for text, want := range map[string]string{
		"{model: m}":                                    "needs chat.url",
		"{url: 'http://localhost:1'}":                   "needs chat.model",
		"{url: 'localhost:1', model: m}":                "expected a URL",
		"{url: 'http://localhost:1?key=abc', model: m}": "no user, password or query",
		"{api_key_env: sk-abc}":                         "a variable's name",
		"{api_key_env: A, api_key_file: b}":             "either",
		"{history_tokens: 10}":                          "at least 1000",
	} {
		if _, err := load(t, "chat: "+text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "abc") {
			t.Errorf("%s: want %q, got %v", text, want, err)
		}
	}
}
