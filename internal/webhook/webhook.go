// Package webhook posts signed notices.
package webhook

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"time"
)

// Headers of a notice.
const (
	HeaderTimestamp = "Sluice-Timestamp"
	HeaderSignature = "Sluice-Signature"
)

const (
	timeout        = 10 * time.Second
	minSecretBytes = 16
)

// Hook is one receiver.
type Hook struct {
	url    string
	secret []byte
	client *http.Client
}

// New reads the signing secret.
func New(url, secretFile string) (*Hook, error) {
	secret, err := os.ReadFile(secretFile)
	if err != nil {
		return nil, fmt.Errorf("read the webhook's secret: %w", err)
	}
	secret = bytes.TrimSpace(bytes.TrimPrefix(secret, []byte("\ufeff")))
	if len(secret) < minSecretBytes {
		return nil, fmt.Errorf("%s must hold a secret of at least %d bytes", secretFile, minSecretBytes)
	}
	noRedirect := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &Hook{url: url, secret: secret, client: &http.Client{Timeout: timeout, CheckRedirect: noRedirect}}, nil
}

// Post sends a JSON body, signed with the HMAC-SHA256 of the timestamp, a dot and the body.
func (h *Hook) Post(ctx context.Context, body []byte) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, h.url, bytes.NewReader(body))
	if err != nil {
		return err
	}
	timestamp := strconv.FormatInt(time.Now().Unix(), 10)
	mac := hmac.New(sha256.New, h.secret)
	fmt.Fprintf(mac, "%s.%s", timestamp, body)
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set(HeaderTimestamp, timestamp)
	request.Header.Set(HeaderSignature, fmt.Sprintf("sha256=%x", mac.Sum(nil)))
	response, err := h.client.Do(request)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return failure.Err // without the URL, which may itself be a secret
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("the receiver answered %d", response.StatusCode)
	}
	return nil
}
