@echo off
rem Runs one stage of dvc.yaml. See flows/stage, which does the same on other systems.
setlocal
for %%p in (planktosift.exe) do set "program=%%~$PATH:p"
if not defined program goto unactivated
"%program%" stage %*
exit /b %errorlevel%

:unactivated
if not exist .planktosift\python goto missing
rem The file is UTF-8, and cmd reads it in the console's code page.
for /f "tokens=2 delims=:." %%p in ('chcp') do set "page=%%p"
chcp 65001 >nul
for /f "usebackq delims=" %%p in (".planktosift\python") do set "program=%%p"
chcp %page% >nul
if not exist "%program%" goto missing
"%program%" -m planktosift stage %*
exit /b %errorlevel%

:missing
echo Error: planktosift is not on PATH. Activate the environment that it is installed in. 1>&2
exit /b 1
