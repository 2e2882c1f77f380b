package chat

import (
	"bytes"
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"strings"
)

const (
	maxAnswerBytes = 1 << 20
	maxCalls       = 64
)

// chunk is a piece of a streamed completion, or a whole one.
type chunk struct {
	Choices []struct {
		Delta        *delta `json:"delta"`
		Message      *delta `json:"message"`
		FinishReason string `json:"finish_reason"`
	} `json:"choices"`
	Error jsontext.Value `json:"error"`
}

type delta struct {
	Content   jsontext.Value `json:"content"`
	Refusal   string         `json:"refusal"`
	ToolCalls []callDelta    `json:"tool_calls"`
	Extra     members        `json:",embed"`
}

type callDelta struct {
	Index    int    `json:"index"`
	ID       string `json:"id"`
	Function struct {
		Name      string         `json:"name"`
		Arguments jsontext.Value `json:"arguments"`
	} `json:"function"`
	Extra members `json:",embed"`
}

// An assembly puts chunks together. It stands in for the SDK's accumulator, which trusts each
// call's index and drops unknown fields.
type assembly struct {
	onText func(string)
	text   strings.Builder
	extra  pieces
	calls  []*partialCall
	// open is the call that each index last meant.
	open   map[int]*partialCall
	finish string
	size   int
}

type partialCall struct {
	id, name  string
	arguments []byte
	extra     pieces
}

// An answer is a whole step, and why the model stopped.
type answer struct {
	step
	finish string
}

func newAssembly(onText func(string)) *assembly {
	return &assembly{onText: onText, extra: pieces{}, open: map[int]*partialCall{}}
}

func (a *assembly) add(data []byte) error {
	var c chunk
	if err := json.Unmarshal([]byte(strings.ToValidUTF8(string(data), "\ufffd")), &c); err != nil {
		return fmt.Errorf("its answer is not a chat completion: %w", err)
	}
	if len(c.Error) > 0 && c.Error.Kind() != 'n' {
		return errors.New(explain(data))
	}
	if len(c.Choices) == 0 {
		return nil
	}
	choice := c.Choices[0]
	a.finish = cmp.Or(choice.FinishReason, a.finish)
	d := cmp.Or(choice.Delta, choice.Message, &delta{})
	if text := textOf(d.Content) + d.Refusal; text != "" {
		a.text.WriteString(text)
		a.size += len(text)
		a.onText(text)
	}
	delete(d.Extra, "role")
	delete(d.Extra, "tool_call_id")
	a.size += a.extra.add(d.Extra)
	for _, piece := range d.ToolCalls {
		a.addCall(piece, d == choice.Message)
	}
	if a.size > maxAnswerBytes || len(a.calls) > maxCalls {
		return fmt.Errorf("its answer is over the limit of %d KiB or %d calls", maxAnswerBytes>>10, maxCalls)
	}
	return nil
}

func (a *assembly) addCall(piece callDelta, whole bool) {
	name, arguments := piece.Function.Name, string(piece.Function.Arguments)
	if kind := piece.Function.Arguments.Kind(); kind == '"' || kind == 'n' { // else an object, as some servers send
		arguments = textOf(piece.Function.Arguments)
	}
	c := a.open[piece.Index]
	if c == nil || whole || c.endedBy(piece.ID, name, arguments) {
		c = &partialCall{extra: pieces{}}
		a.calls, a.open[piece.Index] = append(a.calls, c), c
	}
	c.id, c.name, c.arguments = cmp.Or(c.id, piece.ID), cmp.Or(c.name, name), append(c.arguments, arguments...)
	delete(piece.Extra, "type")
	a.size += len(piece.ID) + len(name) + len(arguments) + c.extra.add(piece.Extra)
}

// endedBy tells the start of another call from more of this one, where the index does not.
func (c *partialCall) endedBy(id, name, arguments string) bool {
	switch {
	case name == "" || c.name == "":
		return false
	case name != c.name || id != "" && c.id != "" && id != c.id:
		return true
	case id != "" && arguments == "":
		return false
	}
	return bytes.HasSuffix(bytes.TrimSpace(c.arguments), []byte("}")) && jsontext.Value(c.arguments).IsValid()
}

func (a *assembly) answer() answer {
	s := step{Text: a.text.String(), Extra: a.extra.joined()}
	for _, c := range a.calls {
		s.Calls = append(s.Calls, call{ID: opaque(c.id), Tool: c.name, Arguments: string(c.arguments), Extra: c.extra.joined()})
	}
	return answer{s, a.finish}
}

// textOf reads a string, or the text in a list of parts.
func textOf(value jsontext.Value) (text string) {
	if value.Kind() != '[' {
		_ = json.Unmarshal(value, &text) // anything else has no text
		return text
	}
	var parts []struct {
		Text string `json:"text"`
	}
	_ = json.Unmarshal(value, &parts)
	var all strings.Builder
	for _, part := range parts {
		all.WriteString(part.Text)
	}
	return all.String()
}

// pieces gathers the streamed values of unknown fields.
type pieces map[string][]jsontext.Value

func (p pieces) add(object members) (size int) {
	for name, value := range object {
		if value.Kind() != 'n' {
			p[name] = append(p[name], value)
			size += len(value)
		}
	}
	return size
}

func (p pieces) joined() members {
	object := members{}
	for name, values := range p {
		object[name] = join(values)
	}
	return object
}

// join runs strings and lists together and merges objects. Of other values, the last counts.
func join(values []jsontext.Value) jsontext.Value {
	last := values[len(values)-1]
	if len(values) == 1 {
		return last
	}
	var whole any
	switch last.Kind() {
	case '"':
		var text strings.Builder
		for _, value := range values {
			text.WriteString(textOf(value))
		}
		whole = text.String()
	case '[':
		var items []jsontext.Value
		for _, value := range values {
			var more []jsontext.Value
			_ = json.Unmarshal(value, &more) // a piece of another kind adds nothing
			items = append(items, more...)
		}
		whole = items
	case '{':
		fields := pieces{}
		for _, value := range values {
			var more members
			_ = json.Unmarshal(value, &more)
			fields.add(more)
		}
		whole = fields.joined()
	default:
		return last
	}
	data, _ := json.Marshal(whole, json.Deterministic(true)) // it is made of valid JSON
	return data
}
