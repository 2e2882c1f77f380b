package config

import (
	"cmp"
	"fmt"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/yamlfile"
)

// Bounds of chat.history_tokens. Twice the upper one fits in a stored conversation.
const (
	minHistoryTokens = 1000
	maxHistoryTokens = 120_000
)

// Chat names the language model. Without a URL there is none.
type Chat struct {
	// URL is the base of an OpenAI-compatible API.
	URL, Model string
	APIKeyFile string `yaml:"api_key_file"`
	APIKeyEnv  string `yaml:"api_key_env"`
	// Instructions are added to the system prompt.
	Instructions  string
	HistoryTokens int `yaml:"history_tokens"`
	// Timeout bounds one answer of the model, retries included.
	Timeout yamlfile.Duration
}

func defaultChat() Chat {
	return Chat{HistoryTokens: 32_000, Timeout: yamlfile.Duration(5 * time.Minute)}
}

// APIKey reads the key, which is empty if the config names none.
func (c Chat) APIKey(getenv func(string) string) (string, error) {
	if c.APIKeyFile == "" && c.APIKeyEnv == "" {
		return "", nil
	}
	key := getenv(c.APIKeyEnv)
	if c.APIKeyFile != "" {
		data, err := os.ReadFile(c.APIKeyFile)
		if err != nil {
			return "", fmt.Errorf("chat.api_key_file: %w", err)
		}
		key = strings.TrimPrefix(string(data), "\ufeff")
	}
	key = strings.TrimSpace(key)
	if key == "" || strings.ContainsFunc(key, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return "", fmt.Errorf("%s must hold the model's API key and nothing else", cmp.Or(c.APIKeyFile, "$"+c.APIKeyEnv))
	}
	return key, nil
}

func (l *loader) settleChat() {
	c := &l.config.Chat
	if c.APIKeyFile != "" {
		l.resolvePath("chat.api_key_file", &c.APIKeyFile)
	}
	if c.APIKeyFile != "" && c.APIKeyEnv != "" {
		l.fail("chat.api_key_env", "give either this or chat.api_key_file")
	}
	if strings.ContainsAny(c.APIKeyEnv, "=$ -.") {
		l.fail("chat.api_key_env", "expected only a variable's name, such as OPENAI_API_KEY")
	}
	atLeast(l, "chat.history_tokens", c.HistoryTokens, minHistoryTokens)
	atMost(l, "chat.history_tokens", c.HistoryTokens, maxHistoryTokens)
	atLeast(l, "chat.timeout", c.Timeout, yamlfile.Duration(time.Millisecond))
	if c.URL = strings.TrimSpace(c.URL); c.URL == "" {
		if c.Model != "" {
			l.fail("chat.model", "needs chat.url as well, such as https://api.openai.com/v1")
		}
		return
	}
	c.URL = strings.TrimSuffix(strings.TrimRight(c.URL, "/"), "/chat/completions")
	l.validateURL("chat.url", c.URL, "https", "http")
	if parsed, err := url.Parse(c.URL); err == nil && (parsed.User != nil || strings.ContainsAny(c.URL, "?#")) {
		l.fail("chat.url", "expected no user, password or query; name a key with chat.api_key_file or chat.api_key_env")
	}
	if c.Model == "" {
		l.fail("chat.url", "needs chat.model as well")
	}
}
