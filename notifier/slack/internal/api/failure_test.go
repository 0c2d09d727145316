package api

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/blindspot-pg/blindspot/internal/config"
)

func TestAProxysPageIsNamedAndLeavesThePostUnconfirmed(t *testing.T) {
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "<html>") }))
	defer proxy.Close()
	_, _, err := New(config.Slack{Token: "xoxb-1", APIURL: proxy.URL + "/"}, time.Minute).Post(t.Context(), Post{Channel: "#ops"})
	if err == nil || KindOf(err) != Unconfirmed || !strings.Contains(err.Error(), "proxy") {
		t.Errorf("got %v", err)
	}
}
