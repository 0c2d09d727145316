package discover

import (
	"cmp"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/blindspot-pg/blindspot/internal/config"

	"github.com/jackc/pgx/v5/pgconn"
)

// blank stands for a password that init does not know.
const blank = "PASSWORD"

// sharedOption matches the options that another login needs too, and that hold no secret.
var sharedOption = regexp.MustCompile(`[?&\s](sslmode=[a-z-]+|sslrootcert=[\w./%~-]+|sslnegotiation=[a-z]+|channel_binding=[a-z]+|connect_timeout=\d+|hostaddr=[\w.:,]+)`)

// urlFor is the survey's own URL for another role.
func (s *Survey) urlFor(user, password string) string {
	given, err := pgconn.ParseConfig(s.url.Reveal())
	if err != nil {
		return "postgres://USER:PASSWORD@HOST:5432/DATABASE"
	}
	u := url.URL{Scheme: "postgres", User: url.UserPassword(user+s.userSuffix(given.User), password), Path: "/" + s.Database.Raw}
	var options, hosts []string
	if strings.HasPrefix(given.Host, "/") {
		options = []string{"host=" + (&url.URL{Path: given.Host}).EscapedPath(), "port=" + strconv.Itoa(int(given.Port))}
	} else {
		// The fallbacks are the other hosts, and each again for another TLS mode.
		for _, host := range append([]*pgconn.FallbackConfig{{Host: given.Host, Port: given.Port}}, given.Fallbacks...) {
			_, address := pgconn.NetworkAddress(host.Host, host.Port)
			hosts = append(hosts, address)
		}
		u.Host = strings.Join(slices.Compact(hosts), ",")
	}
	for _, match := range sharedOption.FindAllStringSubmatch(" "+s.url.Reveal(), -1) {
		options = append(options, match[1])
	}
	u.RawQuery = strings.Join(options, "&")
	return u.String()
}

// userSuffix is what the given login adds to its role's name. Some poolers route by that.
func (s *Survey) userSuffix(user string) string {
	if suffix, ok := strings.CutPrefix(user, s.Login); ok {
		return suffix
	}
	return ""
}

// roleAtSameAddress returns a URL's role if it differs from the survey's own only in that, and otherwise "".
func (s *Survey) roleAtSameAddress(other config.Secret) string {
	a, errA := pgconn.ParseConfig(s.url.Reveal())
	b, errB := pgconn.ParseConfig(other.Reveal())
	if errA != nil || errB != nil || a.Host != b.Host || a.Port != b.Port || b.Database != cmp.Or(a.Database, a.User) {
		return ""
	}
	if role, ok := strings.CutSuffix(b.User, s.userSuffix(a.User)); ok {
		return role
	}
	return ""
}
