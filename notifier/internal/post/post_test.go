package post

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/notifier/internal/delivery"
)

func TestNoErrorHoldsTheURL(t *testing.T) {
	echo := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Has("garbled") {
			conn, _, _ := http.NewResponseController(w).Hijack()
			_, _ = conn.Write([]byte("POST " + r.RequestURI + "\r\n\r\n"))
			_ = conn.Close()
			return
		}
		http.Error(w, r.RequestURI, http.StatusNotFound)
	}))
	defer echo.Close()
	untrusted := httptest.NewTLSServer(nil)
	defer untrusted.Close()
	for _, target := range []string{echo.URL + "/secret", echo.URL + "/secret?garbled", untrusted.URL + "/secret", echo.URL + "/secret%zz"} {
		err := JSON(t.Context(), config.Secret(strings.Replace(target, "//", "//user:secret@", 1)), nil, nil, "fix it")
		if err == nil || strings.Contains(err.Error(), "secret") || strings.Contains(err.Error(), "127.0.0.1") {
			t.Errorf("%s gave %v", target, err)
		}
	}
}

func TestRetryAfterIsObeyedWithinALimit(t *testing.T) {
	for header, want := range map[string]time.Duration{
		"7": 7 * time.Second, "86400": maxRetryAfter, time.Now().Add(time.Hour).UTC().Format(http.TimeFormat): maxRetryAfter, "-1": 0, "soon": 0,
	} {
		busy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Retry-After", header)
			w.WriteHeader(http.StatusTooManyRequests)
		}))
		err := JSON(t.Context(), config.Secret(busy.URL), nil, nil, "")
		busy.Close()
		if retry, ok := errors.AsType[*delivery.Retry](err); err == nil || ok != (want > 0) || ok && retry.After != want {
			t.Errorf("%s gave %#v, want a wait of %s", header, err, want)
		}
	}
}
