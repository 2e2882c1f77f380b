package chat

import (
	"net/http"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/gateway"
	"github.com/sluice/sluice/wire"
)

// Route is the pattern that [Loop.Serve] is mounted at.
const Route = "POST /chat"

// Serve answers a message. It is a [gateway.Handler].
func (l *Loop) Serve(w http.ResponseWriter, r *http.Request, c *client.Client) error {
	var body struct {
		Session string `json:"session_id"`
		Message string `json:"message"`
		Stream  bool   `json:"stream"`
		Wait    *bool  `json:"wait"`
	}
	if err := gateway.ReadJSON(r, &body); err != nil {
		return err
	}
	// Only a stream can say what it waits for.
	stream := body.Stream || gateway.WantsEvents(r)
	in := Message{Session: body.Session, Text: body.Message, Wait: stream, Options: gateway.IntentOptions(r.Header)}
	if body.Wait != nil {
		in.Wait = *body.Wait
	}
	if stream {
		return l.serveEvents(w, r, c, in)
	}
	reply, err := l.Send(r.Context(), c, in)
	if err != nil {
		return err
	}
	return gateway.WriteJSON(w, http.StatusOK, reply)
}

// serveEvents starts the stream with the turn, so that a refusal still gets its HTTP status.
func (l *Loop) serveEvents(w http.ResponseWriter, r *http.Request, c *client.Client, in Message) error {
	var events *gateway.Events
	in.Watch = func(event Event) {
		if events == nil {
			events = gateway.StartEvents(w)
		}
		_ = events.Send(string(event.Type), "", event) // a caller that has gone ends the request's context
	}
	reply, err := l.Send(r.Context(), c, in)
	if events == nil {
		return err
	}
	defer events.Close()
	if err == nil {
		_ = events.Send("reply", "", reply)
		return nil
	}
	_ = events.Send("error", "", wire.ErrorReply{Error: gateway.Failure(err)})
	return nil
}
