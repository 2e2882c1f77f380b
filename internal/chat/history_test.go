package chat

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/chat/chattest"
	"github.com/sluice/sluice/internal/output"
	"github.com/sluice/sluice/internal/rpc"
	"github.com/sluice/sluice/wire"
)

// shelf keeps one conversation by compare-and-set, so that tests can choose who writes when.
type shelf struct{ saved wire.Conversation }

func (s *shelf) Conversation(context.Context, string) (wire.Conversation, error) { return s.saved, nil }

func (s *shelf) SaveConversation(_ context.Context, c wire.Conversation) (uint64, error) {
	if c.Revision != s.saved.Revision {
		return 0, rpc.Errorf(wire.ErrorConflict, "changed")
	}
	s.saved = wire.Conversation{Revision: c.Revision + 1, Data: c.Data}
	return s.saved.Revision, nil
}

func (s *shelf) open(t *testing.T) *store {
	t.Helper()
	opened := &store{client: s}
	if err := opened.load(t.Context()); err != nil {
		t.Fatal(err)
	}
	return opened
}

func TestTurnsThatRaceAreBothKept(t *testing.T) {
	var s shelf
	first, second := s.open(t), s.open(t)
	for _, write := range []struct {
		*store
		turn turn
	}{{first, turn{ID: "a"}}, {second, turn{ID: "b"}}, {first, turn{ID: "a", Message: "later"}}} {
		if err := write.update(t.Context(), func(h *history) { h.put(write.turn) }); err != nil {
			t.Fatal(err)
		}
	}
	if got := s.open(t).Turns; !reflect.DeepEqual(got, []turn{{ID: "a", Message: "later"}, {ID: "b"}}) {
		t.Errorf("got %+v", got)
	}
}

func TestOtherFormatsAreRefused(t *testing.T) {
	for data, want := range map[string]string{`{"version":2,"turns":7}`: "format 2", `[]`: "not written by", `{"mine":1}`: "not written by"} {
		s := store{client: &shelf{wire.Conversation{Data: jsontext.Value(data)}}}
		if err := s.load(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", data, err)
		}
	}
}

func TestRedactionSparesSignaturesButNotProse(t *testing.T) {
	lookalike := "Cq8+ghp_" + strings.Repeat("aB3", 12)
	signature := extras{"extra_content": jsontext.Value(`{"google":{"thought_signature":"` + lookalike + `","n":[1,"hex:00"]}}`)}
	data, err := json.Marshal(step{
		Extra: extras{"reasoning": jsontext.Value(`"the token is ` + lookalike + `"`)},
		Calls: []call{{ID: opaque(lookalike), Extra: signature}},
	})
	if err != nil {
		t.Fatal(err)
	}
	redacted, count := output.NewRedactor("tag", nil).String(string(data))
	var got step
	if err := json.Unmarshal([]byte(redacted), &got); err != nil {
		t.Fatal(err)
	}
	if c := got.Calls[0]; count != 1 || string(c.ID) != lookalike || !reflect.DeepEqual(c.Extra, signature) || !strings.Contains(string(got.Extra["reasoning"]), "[redacted:") {
		t.Errorf("%d redactions left %+v", count, got)
	}
}

func TestOldTurnsAreSummarisedAtTheHundredth(t *testing.T) {
	loop, server := scripted(t, chattest.Say("they counted"))
	s := new(shelf).open(t)
	for n := range maxTurns + 1 {
		if len(server.Requests()) > 0 {
			t.Fatalf("summarised after %d turns", n)
		}
		current := turn{ID: fmt.Sprint(n), Message: fmt.Sprint("number ", n), Steps: []step{{Text: "noted"}}}
		if err := loop.compact(t.Context(), s, current); err != nil {
			t.Fatal(err)
		}
		s.put(current)
	}
	record := server.Requests()[0].Last().Content
	if !strings.HasPrefix(record, "User: number 0\n") || !strings.HasSuffix(record, "User: number 49\nAssistant: noted\n") {
		t.Errorf("the model was asked to summarise %q", record)
	}
	first := *conversation("", s.Summary, s.Turns, turn{})[1].Content
	if len(s.Turns) != 51 || !strings.Contains(first, "they counted") || !strings.HasSuffix(first, "number 50") {
		t.Errorf("%d turns are left, and start with %q", len(s.Turns), first)
	}
}

func TestHistoryFitsItsBudgetAndKeepsCallsWithResults(t *testing.T) {
	const budget = 12_000
	loop, _ := scripted(t, chattest.Say(strings.Repeat("a long summary ", 600)))
	loop.budget = budget
	rapid.Check(t, func(rt *rapid.T) {
		text := func(label string) string {
			return strings.Repeat("é\"", rapid.SampledFrom([]int{1, 10, 100, 2500}).Draw(rt, label))
		}
		s, made := new(shelf).open(t), 0
		for n := range rapid.IntRange(1, 3).Draw(rt, "turns") {
			x := exchange{Loop: loop, turn: turn{ID: fmt.Sprint(n), Message: "go on"}}
			for range rapid.IntRange(0, 3).Draw(rt, "steps") {
				calls := make([]call, rapid.IntRange(1, 2).Draw(rt, "calls"))
				for i := range calls {
					made++
					calls[i] = call{ID: opaque(fmt.Sprint(made)), Tool: "a.b", Arguments: text("arguments"), Result: text("result")}
				}
				x.turn.Steps = append(x.turn.Steps, step{Calls: calls})
			}
			current := x.fitted()
			if err := loop.compact(t.Context(), s, current); err != nil {
				rt.Fatal(err)
			}
			messages := conversation("", s.Summary, s.before(current.ID), current)
			var sent chattest.Request
			data, _ := json.Marshal(request{Messages: messages})
			if err := json.Unmarshal(data, &sent); err != nil || sent.Check() != nil || len(data) > budget*11/10 {
				rt.Fatalf("%d bytes: %v, %v", len(data), err, sent.Check())
			}
			if len(current.messages()) != len(x.turn.messages()) || size(x.turn) < budget/2 && !reflect.DeepEqual(current, x.turn) {
				rt.Fatalf("the newest turn is not whole")
			}
			s.put(current)
		}
	})
}
