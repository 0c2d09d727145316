// Package post makes the HTTP requests of receivers, and turns their failures
// into the errors that delivery expects. No error holds any part of the URL.
package post

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/humanize"
	"github.com/blindspot-pg/blindspot/notifier/internal/delivery"
)

const (
	timeout       = 15 * time.Second
	maxRetryAfter = 5 * time.Minute
	maxAnswer     = 4 << 10
)

// A redirect would turn the POST into a GET, or hand a key to another host.
var client = &http.Client{
	Timeout:       timeout,
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// StatusError is an answer other than 2xx.
type StatusError struct {
	Code int
	Body string // its start. It may echo a secret, so Error leaves it out.
}

func (e *StatusError) Error() string {
	return strings.TrimSpace(fmt.Sprintf("HTTP %d %s", e.Code, http.StatusText(e.Code)))
}

// JSON posts a body. An answer that only an operator can change gives a *delivery.Refusal
// with the fix, and one that asks for a wait gives a *delivery.Retry. Both wrap a *StatusError.
func JSON(ctx context.Context, target config.Secret, header http.Header, body []byte, fix string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, target.Reveal(), bytes.NewReader(body))
	if err != nil {
		return errors.New("its address is not a URL") // err quotes it
	}
	maps.Copy(request.Header, header)
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("User-Agent", "blindspot")
	response, err := client.Do(request)
	if err != nil {
		return withoutURL(err, request.URL)
	}
	defer response.Body.Close()
	answer, _ := io.ReadAll(io.LimitReader(response.Body, maxAnswer)) // the status decides

	status := &StatusError{Code: response.StatusCode, Body: string(answer)}
	wait := retryAfter(response.Header.Get("Retry-After"))
	switch code := status.Code; {
	case code/100 == 2:
		return nil
	case code < 500 && code != http.StatusTooManyRequests && code != http.StatusRequestTimeout:
		return &delivery.Refusal{What: "alerts", Fix: fix, Err: status}
	case wait > 0:
		return &delivery.Retry{After: min(wait, maxRetryAfter), Err: status}
	}
	return status
}

// retryAfter reads a number of seconds or a date.
func retryAfter(header string) time.Duration {
	if seconds, err := strconv.ParseInt(header, 10, 32); err == nil {
		return time.Duration(seconds) * time.Second
	}
	if at, err := http.ParseTime(header); err == nil {
		return time.Until(at)
	}
	return 0
}

// withoutURL also removes the host, which for some services is the secret part.
func withoutURL(err error, target *url.URL) error {
	if failed, ok := errors.AsType[*url.Error](err); ok {
		if failed.Timeout() {
			return fmt.Errorf("no answer within %s", humanize.Duration(timeout))
		}
		err = failed.Err
	}
	text := strings.ReplaceAll(err.Error(), target.Hostname(), "[host]")
	if path := target.RequestURI(); path != "/" {
		text = strings.ReplaceAll(text, path, "[path]")
	}
	return errors.New(humanize.Line(text))
}
