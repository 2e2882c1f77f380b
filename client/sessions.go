package client

import (
	"context"
	"iter"

	"github.com/sluice/sluice/wire"
)

// OpenSession returns the session that the request names, making it if need be.
func (c *Client) OpenSession(ctx context.Context, request wire.OpenRequest) (wire.Session, error) {
	return c.call[wire.Session](ctx, wire.VerbSessionOpen, request)
}

// Session returns a session, with its history.
func (c *Client) Session(ctx context.Context, session string) (wire.Session, error) {
	return c.call[wire.Session](ctx, wire.VerbSessionGet, wire.SessionRequest{Session: session})
}

// SessionsPage returns one page of the agent's sessions.
func (c *Client) SessionsPage(ctx context.Context, request wire.SessionsRequest) (wire.SessionsReply, error) {
	return c.call[wire.SessionsReply](ctx, wire.VerbSessionList, request)
}

// Sessions yields the agent's sessions, least recently used first.
func (c *Client) Sessions(ctx context.Context, archived bool) iter.Seq2[wire.Session, error] {
	return func(yield func(wire.Session, error) bool) {
		for from := uint64(1); from > 0; {
			page, err := c.SessionsPage(ctx, wire.SessionsRequest{Archived: archived, From: from})
			if err != nil {
				yield(wire.Session{}, err)
				return
			}
			for _, session := range page.Sessions {
				if !yield(session, nil) {
					return
				}
			}
			from = page.Next
		}
	}
}

// SetNotes changes a session's variables and preferences.
func (c *Client) SetNotes(ctx context.Context, request wire.NotesRequest) (wire.Session, error) {
	return c.call[wire.Session](ctx, wire.VerbSessionSet, request)
}

// CloseSession cancels a session's jobs, and removes it with its files and conversation.
func (c *Client) CloseSession(ctx context.Context, session string) (wire.Session, error) {
	return c.call[wire.Session](ctx, wire.VerbSessionClose, wire.SessionRequest{Session: session})
}

// Conversation returns a session's chat history.
func (c *Client) Conversation(ctx context.Context, session string) (wire.Conversation, error) {
	return c.call[wire.Conversation](ctx, wire.VerbConversationGet, wire.SessionRequest{Session: session})
}

// SaveConversation replaces a session's chat history, and returns its new revision.
func (c *Client) SaveConversation(ctx context.Context, conversation wire.Conversation) (uint64, error) {
	saved, err := c.call[wire.Conversation](ctx, wire.VerbConversationPut, conversation)
	return saved.Revision, err
}
