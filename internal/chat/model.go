package chat

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/openai/openai-go/v3/packages/ssestream"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/gateway"
	"github.com/sluice/sluice/internal/output"
	"github.com/sluice/sluice/internal/rpc"
	"github.com/sluice/sluice/internal/textsafe"
)

// model is an OpenAI-compatible endpoint.
type model struct {
	url, name, key string
	timeout        time.Duration
	http           *http.Client
}

func newModel(c config.Chat, key string) *model {
	// A redirect would take the conversation to a place that nobody configured.
	stay := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &model{url: c.URL, name: c.Model, key: key, timeout: time.Duration(c.Timeout), http: &http.Client{CheckRedirect: stay}}
}

// ask passes text on as it arrives, but returns calls only once the whole answer has.
func (m *model) ask(caller context.Context, r request, onText func(string)) (answer, error) {
	r.Model, r.Stream = m.name, true
	body, err := json.Marshal(r, json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return answer{}, err
	}
	ctx, cancel := context.WithTimeout(caller, m.timeout)
	defer cancel()
	parts := newAssembly(onText)
	response, err := m.post(ctx, body)
	if err == nil {
		defer response.Body.Close()
		err = read(response, parts)
	}
	switch {
	case err == nil:
		return parts.answer(), nil
	case caller.Err() != nil:
		return answer{}, context.Cause(caller)
	case ctx.Err() != nil:
		err = fmt.Errorf("no whole answer within chat.timeout, which is %v: %w", m.timeout, err)
	}
	const longest = 1000
	return answer{}, rpc.Errorf(gateway.ErrorUpstream, "the language model failed: %s", textsafe.Shorten(m.scrub(err.Error()), longest))
}

func read(response *http.Response, parts *assembly) error {
	kind := response.Header.Get("Content-Type")
	if strings.HasPrefix(kind, "application/json") { // a server that does not stream
		data, err := io.ReadAll(io.LimitReader(response.Body, 8*maxAnswerBytes))
		if err == nil {
			err = parts.add(data)
		}
		if err == nil && parts.size == 0 && parts.finish == "" {
			err = errors.New("its answer is not a chat completion")
		}
		return err
	}
	events := ssestream.NewDecoder(response)
	for events.Next() {
		data := bytes.TrimSpace(events.Event().Data)
		if string(data) == "[DONE]" {
			return nil
		}
		if len(data) == 0 {
			continue
		}
		if err := parts.add(data); err != nil {
			return err
		}
	}
	if parts.finish == "" {
		return cmp.Or(events.Err(), fmt.Errorf("its answer, of type %q, broke off or is not a chat completion", kind))
	}
	return nil
}

// explain returns the message in an error's body, or else the body.
func explain(body []byte) string {
	var failure struct {
		Error struct {
			Message string `json:"message"`
		} `json:"error"`
	}
	_ = json.Unmarshal(body, &failure) // servers word errors in many ways
	return cmp.Or(failure.Error.Message, strings.TrimSpace(string(body)))
}

// scrub removes the key from a provider's error, or from the result of a worker that was not told of it.
func (m *model) scrub(text string) string {
	if len(m.key) < output.MinSecretLength {
		return text
	}
	return strings.ReplaceAll(text, m.key, "[the model's API key]")
}
