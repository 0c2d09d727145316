package cause

import (
	"crypto/pbkdf2"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"
	"sync"

	"github.com/blindspot-pg/blindspot/detector/internal/mask"
	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/internal/config"
)

// slowIterations makes each guess at a masked value cost about 20 ms of a core.
const slowIterations = 100_000

// slowHashes remembers results, since the same rules are read again and again, for many queues.
var slowHashes sync.Map

// slowHash stands for secrets in what is stored. Every instance must get the same
// result and they share no key, so it is a password hash with a public salt. It is
// also short: it shows a change, but many wrong guesses match it.
func slowHash(salt string, secrets []string) string {
	if len(secrets) == 0 {
		return ""
	}
	id := sha256.Sum256(fmt.Appendf(nil, "%q %q", salt, secrets))
	compute, _ := slowHashes.LoadOrStore(id, sync.OnceValue(func() string {
		longSalt := sha256.Sum256([]byte("blindspot " + salt))
		key, err := pbkdf2.Key(sha256.New, string(id[:]), longSalt[:], slowIterations, sha256.Size)
		if err != nil {
			panic(err) // it rejects only the lengths, which are constants
		}
		return hex.EncodeToString(key[:4])
	}))
	return compute.(func() string)()
}

// fastHash returns the given number of bytes of a hash. If the text may hold a secret, the result must not be stored.
func fastHash(text string, bytes int) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:bytes])
}

// definitionHash stands for the definition of a policy, view or function. It is empty
// if the definition is always shown whole. It ignores which literals are names, so
// that a new role or table does not look like a change to a policy.
func definitionHash(object, definition string) string {
	masked := mask.SQL(definition, nil)
	if len(masked.Hidden) == 0 && len(definition) <= maxText {
		return ""
	}
	// Many tables can have the same policy, and then share one slow hash.
	name, _, _ := strings.Cut(object, " on ")
	return fastHash(masked.Shown+slowHash(name, masked.Hidden), 8)
}

// Digest identifies what decides which rows pass for the worker, leaving out rules
// for other roles. While it stays the same, a job like one that was hidden would be
// hidden again. It is safe to store.
func Digest(r *rules.Rules, queue config.Queue) string {
	var secrets []string
	sql := func(sql string) string {
		masked := mask.SQL(sql, nil)
		secrets = append(secrets, masked.Hidden...)
		return masked.Shown
	}
	value := func(value string) string {
		if value == "" {
			return ""
		}
		secrets = append(secrets, value)
		return mask.Placeholder
	}
	text := digestText(r, queue, sql, value) + jobDigestText(r, queue, sql, value)
	return fastHash(text+slowHash("rules of "+r.Acting.Raw, secrets), 8)
}

// digestText lists what Digest covers, passing each piece of SQL and each setting's value through a function.
func digestText(r *rules.Rules, queue config.Queue, sql, value func(string) string) string {
	var text []byte
	note := func(parts ...any) { text = fmt.Appendln(text, parts...) }
	note(r.Acting.Raw, sql(queue.Pending), sql(queue.CanaryRow), sql(fmt.Sprint(queue.Worker.Tenants)))
	for _, rel := range r.Used(rules.OnPath, rules.InPending, rules.InPolicy) {
		note(rel.Name, sql(rel.Definition))
		for _, command := range queue.Claim {
			note(sql(rel.PolicySet(command).Condition()))
		}
	}
	inputs := r.ClaimInputs(queue.Claim)
	for _, function := range inputs.Functions {
		note(sql(function.Definition))
	}
	for _, name := range inputs.Settings {
		note(value(r.Login.Defaults[name]), value(queue.Worker.Settings[name]))
	}
	return string(text)
}
