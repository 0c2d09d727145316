package slackapi

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/blindspot-pg/blindspot/internal/config"
)

func TestAProxysPageIsNamedAndLeavesThePostInDoubt(t *testing.T) {
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "<html>") }))
	defer proxy.Close()
	_, _, err := New(config.Slack{Token: "xoxb-1", APIURL: proxy.URL + "/"}, time.Minute).Post(t.Context(), Post{Channel: "#ops"})
	if err == nil || KindOf(err) != Unsure || !strings.Contains(err.Error(), "proxy") {
		t.Errorf("got %v", err)
	}
}
