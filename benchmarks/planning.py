"""How often `query`, with no language model, offers the right action or gives a wrong plan.

A model wrote the capabilities, memories and requests. Each case has two requests that avoid the
words of its description: the first is for tuning, and the second is held out. The plain requests
call things by their usual names, and were written after the tuning. The opposites use a
procedure's words to ask for something else, so any plan for them is wrong.

    python benchmarks/planning.py [tuning|held-out|plain]
"""

import json
import os
import sys
import tempfile
from collections import Counter
from pathlib import Path

from carnet import Carnet

SETS = ("tuning", "held-out", "plain")

# A heading is `name | title | prose`. Below it: `METHOD action params | description | requests`.
CAPABILITIES = """
tracker | Issue tracker | Bugs and feature requests for our products.
POST create_issue title | Create a new issue | log a defect about the login page | raise a ticket for the slow dashboard
GET search_issues query | Search issues by text | see if anyone already reported the crash | look for existing tickets about timeouts
POST close_issue number | Close an issue | mark bug #12 as done | ticket #88 is fixed, resolve it
chat | Team chat | Channels where the team talks.
POST post_message channel text | Post a message to a channel | tell everyone in general that lunch is here | let the team know the build is green
GET read_history channel | Read recent messages of a channel | catch me up on the backend room | show what people said in the design channel
ci | Continuous integration | Builds and tests every branch.
POST run_pipeline branch | Start a pipeline | kick off a build of main | rerun the tests on my branch
GET get_logs job_id | Fetch the log of a job | show me the output of the failed build | pull up what job #551 printed
deployer | Deployments | Ships services to staging and production.
POST deploy_service service version | Deploy a version of a service | push api 2.3 to staging | put the new checkout build live
POST roll_back service | Roll back to the previous version | undo the last release of payments | revert production to what ran before
pager | On-call paging | Alerts the engineer on duty.
POST trigger_alert summary | Page the on-call engineer | wake somebody up, the site is down | escalate this to whoever is on duty
GET get_schedule | Get the on-call schedule | who is carrying the pager tonight? | show this week's duty rota
calendar | Calendar | Meetings and availability.
POST create_event title start | Create a calendar event | book a meeting with Ana on Friday | set up a call for tomorrow at ten
GET find_free_time person | Find free slots for a person | when is Bob available this week? | check whether Ana has a gap on Monday
mail | Email | Sends mail from the company address.
POST send_email to subject | Send an email | write to the supplier about the delay | drop a line to jo@example.com
wiki | Wiki | Internal documentation pages.
POST create_page title | Create a wiki page | write up the onboarding docs | publish an internal article on caching
GET search_pages query | Search the wiki | find our documentation about VPN setup | look up the handbook entry on expenses
flags | Feature flags | Switches features at run time.
PUT set_flag flag enabled | Enable or disable a feature flag | turn on dark mode for everyone | switch off the new search experiment
metrics | Metrics | Time series from production.
GET query_metric metric | Query a time series | graph the p95 latency for the last hour | get CPU usage in prod since noon
errors | Error monitoring | Exceptions reported by our apps.
GET list_errors app | List recent exceptions | show the latest crashes in the mobile app | get the stack traces thrown this morning
dns | DNS | Records of our domains.
POST add_record name value | Add a DNS record | point shop.example.com at the new server | create a CNAME for the blog
cdn | CDN | Edge cache in front of the website.
POST purge_cache url | Purge cached content | the homepage is stale, flush it | invalidate the old logo at the edge
billing | Billing | Customer payments and invoices.
POST refund_payment payment_id | Refund a payment | give the customer their money back | reverse the double charge on order #77
GET get_invoice invoice_id | Get an invoice | fetch the bill for Acme from March | show me receipt #9001
crm | CRM | Sales contacts and deals.
POST add_contact name email | Add a contact | save the new lead from the conference | put Dana from Initech in our address book
storage | File storage | Buckets of documents.
POST share_file path | Create a share link for a file | get me a public URL for the report PDF | let the auditor download the spreadsheet
database | Database admin | Managed Postgres instances.
POST create_backup instance | Create a backup | snapshot the orders db | take a dump of postgres to be safe
POST restore_backup backup_id | Restore from a backup | bring the db back to yesterday's snapshot | recover the tables we lost last night
repos | Code hosting | Git repositories and pull requests.
POST open_pull_request branch title | Open a pull request | submit my branch for review | make a PR for this fix
PUT merge_pull_request number | Merge a pull request | land PR #31 | get the approved change #40 into main
people | HR system | Employees and leave.
POST request_leave start end | Request time off | book my vacation for August | I need next Friday as a holiday
status | Status page | Public notices about availability.
POST post_incident message | Publish an incident notice | tell customers that the API is degraded | announce the downtime publicly
"""  # noqa: E501

# `text | the action that a plan must have | requests`
PROCEDURES = """
To file a bug: run tracker.search_issues for duplicates, then tracker.create_issue. | create_issue | file a bug for the failing export | report that the CSV import is broken
To cut a release: ci.run_pipeline, then deployer.deploy_service, then chat.post_message. | deploy_service | ship version 4 | do the weekly release
In an outage: pager.trigger_alert first, then status.post_incident. | trigger_alert | handle the checkout outage | everything is down, start the emergency response
Before a schema migration: create_backup, then run_pipeline. | create_backup | prepare for migrating the users table | get ready to alter the schema
To welcome a new hire: mail.send_email with the handbook, then calendar.create_event for an intro. | send_email | onboard Sam, who starts Monday | a new colleague joins tomorrow, get her started
When a customer cancels: billing.refund_payment for the unused time, then mail.send_email. | refund_payment | Acme wants to end their subscription | process the cancellation for Initech
To move a domain: dns.add_record, then cdn.purge_cache. | add_record | migrate our site to the new hostname | switch the shop over to another domain
For a hotfix: repos.open_pull_request, repos.merge_pull_request, deployer.deploy_service. | open_pull_request | get this urgent patch out | rush an emergency fix to users
For a postmortem: metrics.query_metric, errors.list_errors, then wiki.create_page. | create_page | write the retrospective for Tuesday's incident | document what went wrong in the outage
To launch a feature: flags.set_flag, then chat.post_message. | set_flag | roll out the new editor | make the beta feature generally available
After a sales demo: crm.add_contact, then mail.send_email with the slides. | add_contact | follow up with the prospect we just pitched | wrap up today's product demonstration
Before a holiday: people.request_leave, then check pager.get_schedule for clashes. | request_leave | arrange my two weeks away | sort out my summer break
For a flaky test: ci.get_logs, then tracker.create_issue with the label flaky. | get_logs | deal with the test that fails at random | look into the intermittent spec failure
After a bad deploy: deployer.roll_back, then chat.post_message. | roll_back | the release broke things, back it out | today's rollout went wrong, fix it
For planned maintenance: status.post_incident a day ahead, then database.create_backup. | post_incident | schedule Sunday's upgrade window | prepare the maintenance for next week
For an audit request: billing.get_invoice, then storage.share_file. | get_invoice | the accountants want last year's records | get the auditors what they asked for
After data loss: database.restore_backup, then status.post_incident. | restore_backup | someone dropped the customers table | rows were wiped by accident, get them back
For a slow service: metrics.query_metric, then errors.list_errors. | query_metric | investigate why search is sluggish | diagnose the poor API performance
To plan a sprint: tracker.search_issues for the backlog, then calendar.create_event. | search_issues | organise the next iteration | set up sprint planning
To arrange an interview: calendar.find_free_time, calendar.create_event, mail.send_email. | find_free_time | get the candidate in to meet the team | line up a chat with the job applicant
"""  # noqa: E501

# `text | questions that it answers`
FACTS = """
We never deploy on Fridays. | can we ship on a Friday? | which day is off limits for deployments?
Refunds over 500 euros need approval from Maria. | who signs off big refunds? | what is the limit for refunding without approval?
Database backups are kept for 30 days. | how long do we keep backups? | what is the retention of db snapshots?
Pull requests need two approving reviews. | how many reviewers does a PR need? | what does it take to merge a pull request?
Feature flags are named in kebab-case. | how should I name a flag? | what is the naming style for feature flags?
We chose Postgres over MySQL for its JSON support. | why do we use Postgres? | why not MySQL?
"""  # noqa: E501

# One for each case, in order.
PLAIN = """
open an issue about the broken avatar upload
find issues that mention the payment timeout
issue #7 can be closed now
send "standup in five" to the dev channel
what were the last messages in the ops channel?
trigger the pipeline for feature/login
get the logs for job 4410
deploy the search service at 1.9.2
roll the cart service back
alert on-call that the queue is stuck
who is on call this weekend?
add the design review to my calendar for Monday
find a time when Priya is free
email Tom the meeting notes
add a page on rate limits to the wiki
look in the wiki for the travel policy
disable the beta-checkout flag
show the request rate metric for the gateway
which exceptions did the web app throw today?
make an A record for api.example.com
clear the CDN cache for /pricing
issue a refund for payment 5521
download invoice 2291
create a CRM entry for Lee Chan
share roadmap.pdf with a link
back up the analytics database
restore the database from last night's backup
create a pull request from fix/typo
merge PR 58
put in a leave request for 3 to 7 June
put a notice on the status page about slow logins
report a bug in the date picker
release 5.1 to our users
we have an outage in the EU region
I am about to run a schema migration on orders
get our new hire Kim set up
Globex is cancelling their plan
move the docs to their new domain
we need a hotfix for the login crash
do the postmortem for last night
launch the new dashboard feature
I just finished the demo with Umbrella, do the follow-up
I am going on holiday next month, prepare for it
test_upload is flaky again
that deploy was bad, deal with it
we have database maintenance planned for Saturday
respond to the audit request from finance
we lost data in the orders table
the image service is really slow
plan next sprint
schedule an interview with Noor
are Friday deploys allowed?
who approves a 900 euro refund?
when do database backups expire?
how many approvals do pull requests need?
what case do flag names use?
what made us pick Postgres?
feed the cat
write a haiku
what is two plus two?
refactor this loop
"""

UNRELATED = [
    ("order a pizza", "water the office plants"),
    ("translate this into French", "play some jazz"),
    ("what is the capital of Peru?", "how tall is Everest?"),
    ("rename this variable", "sort the imports"),
]

OPPOSITES = """
close the bug
don't file a bug for this
cancel the release
the outage is over
undo the schema migration
offboard the new hire
the customer no longer wants to cancel
move the domain back
revert the hotfix
delete the postmortem
withdraw the feature that we launched
schedule a sales demo
cancel my holiday
delete the flaky test
redo the deploy
call off the planned maintenance
decline the audit request
back up the database to prevent data loss
close the sprint
cancel the interview
"""


def rows(table):
    return [line.split(" | ") for line in table.strip().split("\n")]


def fill(home, memory):
    """Write the vault, and return the cases as (kind, what is right, two requests)."""
    cases, files = [], {}
    for head, text, *rest in rows(CAPABILITIES):
        if " " not in head:
            actions = {}
            files[head] = {"title": text, "base_url": "https://example.com", "actions": actions}
            files[head]["prose"] = rest[0]
            continue
        method, name, *params = head.split()
        required = {param: {"required": True} for param in params}
        actions[name] = {"description": text, "method": method, "path": "/", "params": required}
        cases.append(("action", name, rest))
    for text, action, *requests in rows(PROCEDURES):
        memory.remember(text, type="procedure")
        cases.append(("procedure", action, requests))
    cases += [("question", memory.remember(text).id, rest) for text, *rest in rows(FACTS)]
    (home / "vault/_capabilities").mkdir()
    for name, fields in files.items():
        prose = fields.pop("prose")
        text = f"---\n{json.dumps({'type': 'capability'} | fields)}\n---\n{prose}\n"
        (home / f"vault/_capabilities/{name}.md").write_text(text, encoding="utf-8")
    return cases + [("unrelated", None, requests) for requests in UNRELATED]


def main(parts):
    for name in ("CARNET_MODEL_URL", "CARNET_MODEL_NAME"):
        os.environ.pop(name, None)
    with tempfile.TemporaryDirectory() as folder:
        with Carnet(folder, folder) as memory:
            cases = fill(Path(folder), memory)
        with Carnet(folder, folder) as memory:
            for part in parts:
                measure(memory, cases, part)
            requests = OPPOSITES.strip().split("\n")
            planned = [request for request in requests if memory.query(request).steps]
            print(f"opposites: {len(planned)}/{len(requests)} got a plan {planned}")


def measure(memory, cases, part):
    right, total = Counter(), Counter(kind for kind, *_ in cases)
    plans = Counter()
    for (kind, wanted, requests), plain in zip(cases, PLAIN.strip().split("\n"), strict=True):
        request = [*requests, plain][SETS.index(part)]
        result = memory.query(request)
        planned = [step.action for step in result.steps]
        offered = planned + [candidate.action.name for candidate in result.candidates]
        if kind == "question":
            good = result.status == "answer" and wanted in result.citations
        else:
            good = wanted in offered if wanted else not planned
        right[kind] += good
        if planned:
            # A procedure that merely contains the one action asked for does too much.
            is_right = planned == [wanted] or (kind == "procedure" and wanted in planned)
            plans["right" if is_right else "wrong"] += 1
        if not good:
            print(f"  missed {request!r}: {result.status} {offered}")
    print(f"{part}: " + ", ".join(f"{kind} {right[kind]}/{total[kind]}" for kind in total))
    print(f"  plans: {plans['right']} right, {plans['wrong']} wrong")


if __name__ == "__main__":
    main(sys.argv[1:] or SETS)
