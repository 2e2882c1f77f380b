package chat

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"time"
)

const (
	maxErrorBytes = 16 << 10
	maxRetries    = 2
	firstBackoff  = 500 * time.Millisecond
	// maxRetryAfter is the longest pause that a server can ask for and still be tried again.
	maxRetryAfter = 2 * time.Minute
)

// post returns a successful response, after retries like those of openai-go's client. That client is not
// used: its package holds all of OpenAI's API, which every sluice command would pay for at start-up.
func (m *model) post(ctx context.Context, body []byte) (*http.Response, error) {
	for attempt := 0; ; attempt++ {
		backoff := firstBackoff << attempt
		pause := backoff - rand.N(backoff/4)
		response, err := m.send(ctx, body)
		if err == nil {
			if response.StatusCode == http.StatusOK {
				return response, nil
			}
			text, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBytes)) // the status says enough
			response.Body.Close()
			err, pause = fmt.Errorf("%s: %s", response.Status, explain(text)), retryAfter(response.Header, pause)
			if !mayPass(response.StatusCode, text) {
				return nil, err
			}
		}
		if attempt == maxRetries || pause > maxRetryAfter {
			return nil, err
		}
		select {
		case <-ctx.Done():
			return nil, err
		case <-time.After(pause):
		}
	}
}

func (m *model) send(ctx context.Context, body []byte) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, m.url+"/chat/completions", bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if m.key != "" {
		request.Header.Set("Authorization", "Bearer "+m.key)
	}
	return m.http.Do(request)
}

// mayPass reports whether a refusal is worth another try. A rate limit is; an exhausted quota is not.
func mayPass(status int, body []byte) bool {
	passing := []int{http.StatusRequestTimeout, http.StatusConflict, http.StatusTooManyRequests}
	return (status >= http.StatusInternalServerError || slices.Contains(passing, status)) && !bytes.Contains(body, []byte("insufficient_quota"))
}

// retryAfter returns the pause that a response asks for, or else the usual one.
func retryAfter(header http.Header, usual time.Duration) time.Duration {
	after := header.Get("Retry-After")
	for _, text := range []string{header.Get("Retry-After-Ms") + "ms", after + "s"} {
		if pause, err := time.ParseDuration(text); err == nil {
			return pause
		}
	}
	if when, err := http.ParseTime(after); err == nil {
		return time.Until(when)
	}
	return usual
}
