// Package chattest plays a language model from a script, behind an OpenAI-compatible API.
package chattest

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"sync"
	"testing"
)

// Request is what the model was sent.
type Request struct {
	Header   http.Header `json:"-"`
	Model    string      `json:"model"`
	Messages []Message   `json:"messages"`
	Tools    []struct {
		Function Function `json:"function"`
	} `json:"tools"`
	ToolChoice string `json:"tool_choice"`
	// Other holds the remaining fields, here and below.
	Other map[string]jsontext.Value `json:",embed"`
}

// Message is one entry of a request's conversation.
type Message struct {
	Role       string                    `json:"role"`
	Content    string                    `json:"content"`
	ToolCalls  []ToolCall                `json:"tool_calls"`
	ToolCallID string                    `json:"tool_call_id"`
	Other      map[string]jsontext.Value `json:",embed"`
}

// ToolCall is a call that the model made earlier.
type ToolCall struct {
	ID       string                    `json:"id"`
	Function Function                  `json:"function"`
	Other    map[string]jsontext.Value `json:",embed"`
}

// Function is a tool, or a call of one.
type Function struct {
	Name      string `json:"name"`
	Arguments string `json:"arguments"`
}

// Last returns the newest message.
func (r Request) Last() Message { return r.Messages[len(r.Messages)-1] }

// Results returns the text of the tool messages that end the conversation.
func (r Request) Results() (results []string) {
	for i := len(r.Messages) - 1; r.Messages[i].Role == "tool"; i-- {
		results = slices.Insert(results, 0, r.Messages[i].Content)
	}
	return results
}

var functionName = regexp.MustCompile(`^[A-Za-z0-9_-]{1,64}$`)

// Check refuses what OpenAI or a stricter server would answer with 400.
func (r Request) Check() error {
	if r.Other["max_tokens"] != nil {
		return errors.New("max_tokens is not supported with this model")
	}
	for _, tool := range r.Tools {
		if !functionName.MatchString(tool.Function.Name) {
			return fmt.Errorf("bad tool name %q", tool.Function.Name)
		}
	}
	var unanswered []string
	seen, previous := map[string]bool{"": true}, ""
	for i, m := range r.Messages {
		switch {
		case m.Role == "tool" && (len(unanswered) == 0 || unanswered[0] != m.ToolCallID):
			return fmt.Errorf("message %d answers no call", i)
		case m.Role == "tool":
			unanswered = unanswered[1:]
		case len(unanswered) > 0 || m.Role == previous || m.Role == "system" && i > 0 || m.Role == "user" && previous == "tool":
			return fmt.Errorf("message %d has the role %s after %s, with %d calls unanswered", i, m.Role, previous, len(unanswered))
		}
		for _, call := range m.ToolCalls {
			if seen[call.ID] || !functionName.MatchString(call.Function.Name) || !jsontext.Value(call.Function.Arguments).IsValid() {
				return fmt.Errorf("message %d has a bad or repeated call: %+v", i, call)
			}
			seen[call.ID], unanswered = true, append(unanswered, call.ID)
		}
		previous = m.Role
	}
	if len(unanswered) > 0 {
		return fmt.Errorf("calls %q have no result", unanswered)
	}
	return nil
}

// Answer writes a response.
type Answer func(http.ResponseWriter)

// Server is a scripted model.
type Server struct {
	// URL is the value for chat.url.
	URL string

	mu       sync.Mutex
	requests []Request
}

// Start serves until the test ends, which fails if a request does not pass [Request.Check].
func Start(t testing.TB, script func(Request) Answer) *Server {
	s := &Server{}
	routes := http.NewServeMux()
	routes.HandleFunc("POST /v1/chat/completions", func(w http.ResponseWriter, r *http.Request) {
		request := Request{Header: r.Header}
		if err := errors.Join(json.UnmarshalRead(r.Body, &request), request.Check()); err != nil {
			t.Errorf("the model refuses a request: %v", err)
			Fail(http.StatusBadRequest, "invalid_request_error", err.Error())(w)
			return
		}
		s.mu.Lock()
		s.requests = append(s.requests, request)
		s.mu.Unlock()
		script(request)(w)
	})
	server := httptest.NewServer(routes)
	t.Cleanup(server.Close)
	s.URL = server.URL + "/v1"
	return s
}

// Requests returns all that the model has been sent.
func (s *Server) Requests() []Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests)
}

// Quote returns s as a JSON string.
func Quote(s string) string {
	quoted, _ := jsontext.AppendQuote(nil, s) // bytes that are not UTF-8 become U+FFFD
	return string(quoted)
}

// Raw answers with exactly this body.
func Raw(status int, contentType, body string) Answer {
	return func(w http.ResponseWriter) {
		w.Header().Set("Content-Type", contentType)
		w.Header().Set("Retry-After-Ms", "1")
		w.WriteHeader(status)
		fmt.Fprint(w, body)
	}
}

// Fail answers with an error, as OpenAI words them.
func Fail(status int, code, message string) Answer {
	return Raw(status, "application/json", fmt.Sprintf(`{"error":{"code":%q,"message":%s}}`, code, Quote(message)))
}

// Stream answers with these deltas, which are JSON objects, and then a finish reason.
func Stream(finish string, deltas ...string) Answer {
	body := []byte(": keep-alive\n\n")
	for _, delta := range deltas {
		body = fmt.Appendf(body, "data: {\"choices\":[{\"index\":0,\"delta\":%s,\"finish_reason\":null}]}\n\n", delta)
	}
	body = fmt.Appendf(body, "data: {\"choices\":[{\"delta\":{},\"finish_reason\":%q}]}\n\ndata: {\"choices\":[],\"usage\":{}}\n\ndata: [DONE]\n\n", finish)
	return Raw(http.StatusOK, "text/event-stream", string(body))
}

// Say streams text in these pieces.
func Say(pieces ...string) Answer {
	var deltas []string
	for _, piece := range pieces {
		deltas = append(deltas, `{"role":"assistant","content":`+Quote(piece)+`}`)
	}
	return Stream("stop", deltas...)
}

// Call streams calls, given as pairs of tool and arguments. Their ids repeat from answer to answer.
func Call(pairs ...string) Answer {
	var deltas []string
	for i := range len(pairs) / 2 {
		deltas = append(deltas,
			fmt.Sprintf(`{"tool_calls":[{"index":%d,"id":"call_%[1]d","type":"function","function":{"name":%s,"arguments":""}}]}`, i, Quote(pairs[2*i])),
			fmt.Sprintf(`{"tool_calls":[{"index":%d,"function":{"arguments":%s}}]}`, i, Quote(pairs[2*i+1])))
	}
	return Stream("tool_calls", deltas...)
}
