package chat

import (
	"encoding/json/v2"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/chat/chattest"
	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/gateway"
	"github.com/sluice/sluice/internal/rpc"
	"github.com/sluice/sluice/wire"
)

const testKey = "key-of-the-test"

// scripted returns a loop whose model gives these answers, and then repeats the last.
func scripted(t *testing.T, answers ...chattest.Answer) (*Loop, *chattest.Server) {
	t.Helper()
	var server *chattest.Server
	server = chattest.Start(t, func(chattest.Request) chattest.Answer { return answers[min(len(server.Requests()), len(answers))-1] })
	settings, err := config.Load("", []string{"HOME=/", "SLUICE_CHAT_URL=" + server.URL + "/", "SLUICE_CHAT_MODEL=m", "SLUICE_CHAT_API_KEY_ENV=KEY"})
	if err != nil {
		t.Fatal(err)
	}
	loop, err := New(settings.Chat, func(name string) string { return map[string]string{"KEY": testKey}[name] })
	if err != nil {
		t.Fatal(err)
	}
	return loop, server
}

func hello(t *testing.T, l *Loop) (answer, error) {
	return l.model.ask(t.Context(), request{Messages: conversation("system", "", nil, turn{Message: "hello"})}, func(string) {})
}

func TestCallsAreToldApartHoweverTheyAreStreamed(t *testing.T) {
	calls := func(pieces ...string) chattest.Answer {
		for i, piece := range pieces {
			pieces[i] = `{"content":null,"tool_calls":[` + piece + `]}`
		}
		return chattest.Stream("tool_calls", pieces...)
	}
	const (
		name, whole1, whole2 = `"function":{"name":"f"}}`, `"function":{"name":"f","arguments":"{\"n\":1}"}}`, `"function":{"name":"f","arguments":"{\"n\":2}"}}`
		head, tail1, tail2   = `"function":{"arguments":"{\"n\""}}`, `"function":{"arguments":":1}"}}`, `"function":{"arguments":":2}"}}`
	)
	for trap, played := range map[string]chattest.Answer{
		"interleaved": calls(`{"index":0,"id":"a",`+name, `{"index":1,"id":"b",`+name, `{"index":0,`+head, `{"index":1,`+head, `{"index":1,`+tail2, `{"index":0,`+tail1),
		"no index":    calls(`{"id":"a",`+name, `{`+head, `{`+tail1, `{"id":"b",`+name, `{`+head, `{`+tail2),
		"always 0":    calls(`{"index":0,"id":"a",`+whole1, `{"index":0,"id":"b",`+whole2),
		"no id":       calls(`{`+name, `{`+head, `{`+tail1, `{`+name, `{`+head, `{`+tail2),
		"one id":      calls(`{"id":"a",` + whole1 + `,{"id":"a",` + whole2),
		"name again":  calls(`{"id":"a",`+name, `{"id":"a",`+whole1, `{"id":"a",`+name, `{"id":"b",`+whole2),
		"nulls":       calls(`{"index":null,"id":null,"type":null,`+whole1, `{"id":"","function":{"name":null,"arguments":null}}`, `{`+whole2),
		"not streamed, arguments as objects": chattest.Raw(http.StatusOK, "application/json; charset=utf-8",
			`{"choices":[{"message":{"tool_calls":[{"function":{"name":"f","arguments":{"n":1}}},{"function":{"name":"f","arguments":{"n":2}}}]}}]}`),
	} {
		loop, _ := scripted(t, played)
		answer, err := hello(t, loop)
		var got string
		for _, c := range answer.Calls {
			got += c.Tool + c.Arguments
		}
		if err != nil || len(answer.Calls) != 2 || got != `f{"n":1}f{"n":2}` {
			t.Errorf("%s: got %+v and %v", trap, answer.Calls, err)
		}
	}
}

func TestUnknownFieldsGoBackToTheModel(t *testing.T) {
	loop, _ := scripted(t, chattest.Stream("tool_calls",
		`{"role":"assistant","reasoning_content":"let me ","details":[{"id":12345678901234567890}],"audio":null}`,
		`{"reasoning_content":"think","details":[2],"content":[{"type":"text","text":"hi"}]}`,
		`{"tool_calls":[{"id":"a","type":"function","function":{"name":"f"},"extra_content":{"google":{"thought_signature":"Cq+"}}}]}`,
		`{"tool_calls":[{"extra_content":{"google":{"thought_signature":"/8="}}}]}`))
	answer, err := hello(t, loop)
	if err != nil {
		t.Fatal(err)
	}
	got, _ := json.Marshal(turn{Steps: []step{answer.step}}.messages()[1], json.Deterministic(true))
	const want = `{"role":"assistant","content":"hi","tool_calls":[{"id":"a","type":"function","function":{"name":"f","arguments":"{}"},` +
		`"extra_content":{"google":{"thought_signature":"Cq+/8="}}}],"details":[{"id":12345678901234567890},2],"reasoning_content":"let me think"}`
	if string(got) != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestFailuresOfTheModel(t *testing.T) {
	const partial = `data: {"choices":[{"delta":{"tool_calls":[{"function":{"name":"f","arguments":"{}"}}]}}]}` + "\n\n"
	limited := chattest.Fail(http.StatusTooManyRequests, "rate_limit_exceeded", "slow down")
	elsewhere := chattest.Start(t, func(chattest.Request) chattest.Answer { return chattest.Say("moved") })
	withHeader := func(status int, name, value string) chattest.Answer {
		return func(w http.ResponseWriter) {
			w.Header().Set(name, value)
			w.WriteHeader(status)
		}
	}
	for _, c := range []struct {
		answer   chattest.Answer
		requests int
		want     string
	}{
		{limited, 3, "429 Too Many Requests: slow down"},
		{chattest.Fail(http.StatusTooManyRequests, "insufficient_quota", "pay up"), 1, "pay up"},
		{withHeader(http.StatusTooManyRequests, "Retry-After", "3600"), 1, "429"},
		{chattest.Fail(http.StatusConflict, "", "busy"), 3, "409 Conflict: busy"},
		{chattest.Raw(http.StatusBadGateway, "text/html", "<h1>down</h1>"), 3, "502 Bad Gateway: <h1>down</h1>"},
		{chattest.Fail(http.StatusUnauthorized, "invalid_api_key", "wrong key "+testKey), 1, "wrong key [the model's API key]"},
		{withHeader(http.StatusTemporaryRedirect, "Location", elsewhere.URL+"/chat/completions"), 1, "307"},
		{chattest.Raw(http.StatusOK, "text/event-stream", partial), 1, "broke off"},
		{chattest.Raw(http.StatusOK, "text/event-stream", partial+`data: {"error":{"message":"overloaded"}}`+"\n\n"), 1, "overloaded"},
		{chattest.Raw(http.StatusOK, "text/html", "<html>"), 1, `"text/html"`},
		{chattest.Raw(http.StatusOK, "application/json", `{"hello":1}`), 1, "not a chat completion"},
		{chattest.Call(strings.Fields(strings.Repeat("f {} ", maxCalls+1))...), 1, "over the limit"},
	} {
		loop, server := scripted(t, c.answer)
		_, err := hello(t, loop)
		if !rpc.HasCode(err, gateway.ErrorUpstream) || !strings.Contains(err.Error(), c.want) || len(server.Requests()) != c.requests {
			t.Errorf("want %q after %d requests, got %v after %d", c.want, c.requests, err, len(server.Requests()))
		}
	}

	loop, _ := scripted(t, limited, chattest.Fail(http.StatusInternalServerError, "", ""), chattest.Say("at ", "last"))
	if answer, err := hello(t, loop); err != nil || answer.Text != "at last" {
		t.Errorf("got %q and %v", answer.Text, err)
	}

	loop, _ = scripted(t, func(http.ResponseWriter) { panic(http.ErrAbortHandler) }, chattest.Say("reconnected"))
	if answer, err := hello(t, loop); err != nil || answer.Text != "reconnected" {
		t.Errorf("got %q and %v", answer.Text, err)
	}

	late := make(chan struct{})
	defer close(late)
	loop, _ = scripted(t, func(http.ResponseWriter) { <-late })
	loop.model.timeout = 50 * time.Millisecond
	if _, err := hello(t, loop); err == nil || !strings.Contains(err.Error(), "chat.timeout") {
		t.Errorf("got %v", err)
	}
}

func TestOnlyTheConfiguredKeyIsSent(t *testing.T) {
	t.Setenv("OPENAI_API_KEY", "meant-for-another-host")
	loop, server := scripted(t, chattest.Say("hi"))
	for i, want := range []string{"Bearer " + testKey, ""} {
		if _, err := hello(t, loop); err != nil {
			t.Fatal(err)
		}
		if header := server.Requests()[i].Header; header.Get("Authorization") != want || strings.Contains(fmt.Sprint(header), "another-host") {
			t.Errorf("want %q, got %v", want, header)
		}
		loop.model.key = ""
	}
}

func TestMessagesThatAreRefusedAtOnce(t *testing.T) {
	unconfigured, _ := New(config.Chat{}, nil)
	if _, err := unconfigured.Send(t.Context(), nil, Message{Text: "hi"}); !rpc.HasCode(err, wire.ErrorUnavailable) {
		t.Errorf("without a model: %v", err)
	}
	keyless, _ := New(config.Chat{URL: "http://model.test", APIKeyEnv: "KEY"}, func(string) string { return "" })
	if _, err := keyless.Send(t.Context(), nil, Message{Text: "hi"}); !strings.Contains(fmt.Sprint(err), "$KEY must hold") {
		t.Errorf("without its key: %v", err)
	}
	loop, _ := scripted(t)
	for text, want := range map[string]string{" \n": "empty", "\xff": "UTF-8", strings.Repeat("a", MaxMessageBytes+1): "over the limit"} {
		if _, err := loop.Send(t.Context(), nil, Message{Text: text}); !rpc.HasCode(err, wire.ErrorBadRequest) || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func TestRetryAfterInEachForm(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for line, want := range map[string]time.Duration{
			"Retry-After-Ms: 250": 250 * time.Millisecond,
			"Retry-After: 1.5":    1500 * time.Millisecond,
			"Retry-After: " + time.Now().Add(time.Minute).UTC().Format(http.TimeFormat): time.Minute,
			"Retry-After: soon": time.Hour,
		} {
			name, value, _ := strings.Cut(line, ": ")
			if got := retryAfter(http.Header{name: {value}}, time.Hour); got != want {
				t.Errorf("%s gave %v", line, got)
			}
		}
	})
}
