package chat

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
)

const maxErrorBytes = 16 << 10

// post returns a successful response, after the SDK's retries. It uses the chat service alone, since
// the SDK's whole client would take a key and an address from the environment.
func (m *model) post(ctx context.Context, body []byte) (*http.Response, error) {
	var response *http.Response
	var refusal error
	// note keeps the server's words, which the SDK drops unless they are OpenAI's JSON.
	note := func(request *http.Request, next option.MiddlewareNext) (*http.Response, error) {
		response, err := next(request)
		if refusal = nil; err != nil || response.StatusCode == http.StatusOK {
			return response, err
		}
		text, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBytes)) // the status says enough
		response.Body.Close()
		response.Body, refusal = http.NoBody, fmt.Errorf("%s: %s", response.Status, explain(text))
		if bytes.Contains(text, []byte("insufficient_quota")) { // unlike a rate limit, it does not pass
			response.Header.Set("X-Should-Retry", "false")
		}
		return response, nil
	}
	service := openai.NewChatCompletionService(option.WithBaseURL(m.url), option.WithAPIKey(m.key), option.WithHTTPClient(m.http), option.WithMiddleware(note))
	_, err := service.New(ctx, openai.ChatCompletionNewParams{}, option.WithRequestBody("application/json", body), option.WithResponseBodyInto(&response))
	if refusal != nil {
		return nil, refusal
	}
	return response, err
}
